#include <embsim/backends.h>
#include <embsim/embedding.h>

#include <iostream>

int main() {
  using namespace embsim;
  const auto stream = find_backend("simd").make_stream({});
  TableBatchedEmbedding tables(*stream, {.tables = {{.name = "items", .rows = 1000, .dim = 4}},
                                         .optimizer = {.learning_rate = 0.1F},
                                         .cache = {.load_factor = 0.2}});
  const JaggedBatch batch{BatchShape::fixed(1, 2), /*indices=*/{7, 8, 9}, /*offsets=*/{0, 2, 3}};
  std::vector<float> output(tables.output_size(batch.view()));
  for (int step = 0; step < 100; ++step) {
    tables.prefetch(*stream, batch.view());
    tables.forward(*stream, batch.view(), output);
    for (float& value : output) value -= 1;  // The gradient of (value - 1)^2 / 2.
    tables.backward(*stream, output);
  }
  tables.flush(*stream);
  std::cout << static_cast<const float*>(tables.table(0).weights.data())[9 * 4L] << "\n";
}
