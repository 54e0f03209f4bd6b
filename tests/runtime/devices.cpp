#include <array>
#include <cstdio>

#include "embsim/backends.h"
#include "embsim/train_pipeline.h"
#include "tests/support/catch.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

/// Whether this machine has them. If not, it tells CTest that the test is skipped.
bool has_two_gpus() {
  try {
    stream_on("cuda", {.device = 1});
    return true;
  } catch (const Error&) {
    std::puts("skipped: there is no second GPU");
    return false;
  }
}

JaggedBatch small_batch() { return {BatchShape::fixed(1, 2), {1, 2, 3, 2}, {0, 1, 4}}; }

EmbeddingOptions cached_table() {
  return {.tables = {{"a", 100, 4}}, .cache = {.sets = 1, .prefetch_pipeline = true}};
}

TEST_CASE("modules and pipelines stay on the GPU of their streams", "[devices]") {
  if (!has_two_gpus()) return;
  const std::array streams{stream_on("cuda", {.device = 0}), stream_on("cuda", {.device = 1})};
  std::array modules{TableBatchedEmbedding(*streams[0], cached_table()),
                     TableBatchedEmbedding(*streams[1], cached_table())};
  std::array<std::vector<float>, 2> outputs;
  for (const int device : {1, 0}) {
    const auto read = [left = 6](SampleBatch& batch) mutable {
      batch.samples = 2;
      batch.sparse = small_batch();
      return left-- > 0;
    };
    const auto backward = [](Stream& stream, PipelineBatch& batch) {
      stream.copy(batch.lookups[0].output, batch.lookups[0].grad_output);
    };
    TrainPipeline pipeline(find_backend("cuda"), {.schedule = "prefetch",
                                                  .read = read,
                                                  .lookups = {{&modules[device]}},
                                                  .stages = {{"backward", backward}},
                                                  .stream = {.device = device}});
    while (pipeline.progress()) {
    }
    Stream& stream = *streams[device];
    const Buffer<float> output(stream.backend(), 8);
    modules[device].forward(stream, small_batch().view(), output.view());
    outputs[device] = output.to_host(stream);
  }
  CHECK(outputs[0] == outputs[1]);
  CHECK_ERROR(modules[0].flush(*streams[1]), "is on another GPU than the module");
}

}  // namespace
}  // namespace embsim::test
