#include "sim/sizing/footprint.h"

#include <numeric>

#include "tests/sim/traces.h"

namespace embsim::test {
namespace {

Footprint footprint_of(std::span<const TraceBatch> batches, std::int64_t height) {
  FootprintCounter counter(height);
  for (const TraceBatch& batch : batches) counter.add_batch(batch.sparse.indices);
  return counter.finish();
}

TEST_CASE("a footprint measures the windows that fit in the trace", "[footprint]") {
  // Each batch has row 0 twice, a pruned id, and the next of rows 1 to 4 in turn.
  FootprintCounter counter(std::int64_t{1} << 50);
  for (int batch = 0; batch < 400; ++batch) counter.add_batch(Ids{0, kPruned, 1 + batch % 4, 0});
  const Footprint footprint = counter.finish();
  CHECK(footprint.misses(0) == 2);
  CHECK(footprint.misses(3) == 1);
  CHECK(footprint.misses(4) == 0);
  CHECK(footprint.rows(2.5) == 3.5);
  CHECK(footprint.rows(1e9) == 5);
  CHECK(FootprintCounter(10).finish().rows(3) == 0);
}

TEST_CASE("a footprint foretells a window 20 times as long as its trace", "[footprint]") {
  constexpr std::int64_t kRows = 200'000;
  TraceReader trace = generated({.tables = 1,
                                 .rows = kRows,
                                 .pooling = 20,
                                 .batch_size = 100,
                                 .batches = 201,
                                 .zipf = GENERATE(0.0, 0.8, 1.2)});
  const std::vector<TraceBatch> batches = batches_of(trace);
  std::vector<bool> used(kRows);
  double rows = 0;
  double misses = 0;
  for (const TraceBatch& batch : batches) {
    rows += std::exchange(misses, 0);
    for (const Row row : batch.sparse.indices) {
      misses += used[row] ? 0 : 1;
      used[row] = true;
    }
  }
  const Footprint footprint = footprint_of(std::span(batches).first(10), kRows);
  CHECK(footprint.rows(200) == Approx(rows).epsilon(0.1));
  CHECK(footprint.misses(200) == Approx(misses).margin(0.05 * footprint.misses(0)));
  CHECK(footprint.misses(200, Guess::low) < footprint.misses(200, Guess::high));
  CHECK(footprint.rows(1e12) <= kRows);
}

TEST_CASE("a footprint stays in bounds however oddly rows repeat", "[footprint]") {
  // Each row comes in two batches running, or twice in the only batch. One row comes once.
  const int batches = GENERATE(1, 3, 2000);
  const std::int64_t height = GENERATE(as<std::int64_t>(), 2002, 5000, std::int64_t{1} << 50);
  FootprintCounter counter(height);
  counter.add(Ids{2001});
  for (int batch = 0; batch < batches; ++batch)
    counter.add_batch(Ids{batch, (batch + 1) % batches});
  const Footprint footprint = counter.finish();
  for (const Guess guess : kGuesses) {
    CHECK(footprint.rows(1e9, guess) <= static_cast<double>(height));
    CHECK(footprint.rows(1e9, guess) >= batches);
    CHECK(footprint.misses(1e4, guess) >= 0);
  }
}

TEST_CASE("shards that share a cache get lines by how fast they use rows", "[footprint]") {
  // Every id is new, and there are too many for the sample to keep them all.
  std::vector<TraceBatch> batches(10);
  for (Row next = 0; TraceBatch & batch : batches) {
    batch.sparse.indices.resize(50'000);
    std::iota(batch.sparse.indices.begin(), batch.sparse.indices.end(), next += 50'000);
  }
  const Footprint stream = footprint_of(batches, std::int64_t{1} << 50);
  for (Row next = 0; TraceBatch & batch : batches) batch.sparse.indices = {next++ % 4};
  const Footprint cycle = footprint_of(batches, 4);

  const std::array shards{&stream, &cycle};
  CHECK(steady_misses(shards, 100'000)[0] == Approx(50'000).epsilon(0.02));
  CHECK(steady_misses(shards, 100'000)[1] == 1);
  CHECK(steady_misses(shards, 300'000)[1] == 0);
}

}  // namespace
}  // namespace embsim::test
