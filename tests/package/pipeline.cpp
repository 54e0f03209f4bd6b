#include <embsim/backends.h>
#include <embsim/train_pipeline.h>

#include <iostream>

int main() {
  using namespace embsim;
  const Backend& backend = find_backend("simd");
  TableBatchedEmbedding tables(*backend.make_stream({}),
                               {.tables = {{.name = "items", .rows = 1000, .dim = 4}},
                                .cache = {.prefetch_pipeline = true}});
  RawId next = 0;
  const auto read = [&](TraceBatch& batch) {
    batch = {.samples = 1, .sparse = {BatchShape::fixed(1, 1), {next << 40}, {0, 1}}};
    return next++ < 100;
  };
  const auto hash = [](Stream& stream, const PostprocInput& in, BackendBatch& out) {
    hash_ids(stream, in[0].view(), std::vector<Row>{1000}, out);
  };
  const auto backward = [](Stream& stream, PipelineBatch& batch) {
    stream.copy(batch.lookups[0].output, batch.lookups[0].grad_output);
  };
  TrainPipeline pipeline(backend, {.schedule = "prefetch",
                                   .read = read,
                                   .postprocs = {{"hashed", hash}},
                                   .lookups = {{&tables, "hashed"}},
                                   .stages = {{"backward", backward}}});
  while (pipeline.progress()) {
  }
  std::cout << tables.step() << "\n";
}
