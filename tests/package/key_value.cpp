#include <embsim/backends.h>
#include <embsim/key_value.h>

int main() {
  using namespace embsim;
  const auto stream = find_backend("simd").make_stream({});
  KeyValueEmbedding tables(*stream, {.tables = {{.name = "item", .dim = 16, .module = Module::kv}},
                                     .store = Store::dram});
  const JaggedBatch batch{BatchShape::fixed(1, 1), /*indices=*/{-1, 1L << 50}, /*offsets=*/{0, 2}};
  std::vector<float> output(tables.output_size(batch.view()));
  tables.forward(*stream, batch.view(), output);
  tables.backward(*stream, output);

  CheckpointWriter checkpoint("model.h5");
  tables.save(*stream, checkpoint);
  checkpoint.finish();
}
