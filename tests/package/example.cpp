#include <embsim/backends.h>
#include <embsim/forward.h>
#include <embsim/replay.h>
#include <embsim/trace_generate.h>

#include <iostream>

int main() {
  using namespace embsim;

  // One bag of rows 0 and 2, from a table of three rows of width 2.
  const std::vector<float> weights{1, 10, 2, 20, 3, 30};
  const std::vector<TableView> tables{{weights, 2}};
  const JaggedBatch batch{BatchShape::fixed(1, 1), {0, 2}, {0, 2}};
  std::vector<float> output(2);
  const auto stream = find_backend("simd").make_stream({});
  tbe_forward(*stream, {.tables = tables, .batch = batch.view()}, output);
  std::cout << "pooled " << output[0] << " " << output[1] << "\n";

  generate_trace({.tables = 1, .zipf = 1.05}, "zipf.h5");
  TraceReader trace("zipf.h5");
  const CacheResult cache = replay(trace, {.load_factors = {0.2}}).results.front();
  std::cout << cache.lookups << " lookups, hit rate " << cache.hit_rate() << "\n";
}
