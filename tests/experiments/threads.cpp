#include <future>

#include "embsim/replay.h"
#include "embsim/trace_generate.h"
#include "tests/support/support.h"

// `./run test --long` runs these under ThreadSanitizer too.

namespace embsim::test {
namespace {

TEST_CASE("host threads, each with a stream of its own, get the answer of one", "[threads]") {
  const Scratch scratch;
  generate_trace({.tables = 2, .rows = 500, .batch_size = 16, .batches = 6}, scratch / "t.h5");
  const std::string backend = EACH_BACKEND();
  const auto replay_once = [&] {
    TraceReader trace(scratch / "t.h5");
    return replay(trace, {.load_factors = {0.2}, .backend = backend}).results.at(0).uvm_cache_stats;
  };

  std::vector<decltype(std::async(replay_once))> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) threads.push_back(std::async(std::launch::async, replay_once));
  const auto expected = replay_once();
  for (auto& thread : threads) CHECK(thread.get() == expected);
}

}  // namespace
}  // namespace embsim::test
