#include "core/base/files.h"
#include "embsim/trace_generate.h"
#include "embsim/trace_stats.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

TraceStats stats_of(const GenerateOptions& options) {
  const Scratch scratch;
  generate_trace(options, scratch / "t.h5");
  TraceReader trace(scratch / "t.h5");
  return trace_stats(trace);
}

TEST_CASE("a generated trace has the shape asked for, and Zipf ids repeat more", "[generate]") {
  GenerateOptions options{
      .tables = 2, .rows = 100'000, .pooling = 5, .batch_size = 3000, .batches = 7};
  const TraceStats uniform = stats_of(options);
  CHECK(uniform.samples == 21'000);
  CHECK(uniform.batches == 7);
  REQUIRE(uniform.tables.size() == 2);
  CHECK(uniform.tables[1].lookups == 105'000);
  // 1 - exp(-1.05) of the rows.
  CHECK(std::abs(uniform.tables[1].distinct_ids - 65'006) < 500);

  options.zipf = 1.05;
  CHECK(stats_of(options).tables[1].distinct_ids < 25'000);
}

TEST_CASE("the seed alone decides a generated trace's bytes", "[generate]") {
  const Scratch scratch;
  const auto bytes_for = [&](std::uint64_t seed) {
    generate_trace({.tables = 1, .batch_size = 8, .seed = seed}, scratch / "t.h5");
    return read_file(scratch / "t.h5");
  };
  const std::string first = bytes_for(0);
  CHECK((bytes_for(0) == first));
  CHECK((bytes_for(1) != first));
}

TEST_CASE("VBE batches vary by feature and rank, within each rank's share", "[generate]") {
  const Scratch scratch;
  generate_trace({.tables = 3, .batch_size = 101, .vbe_ranks = 2, .weighted = true},
                 scratch / "t.h5");
  int differing = 0;
  for (const TraceBatch& batch : read_all(scratch / "t.h5")) {
    const BatchShape& shape = batch.sparse.shape;
    REQUIRE(shape.ranks() == 2);
    CHECK(shape.batch_size(2, 0) <= 51);
    CHECK(shape.batch_size(2, 1) <= 50);
    CHECK(std::ssize(batch.sparse.per_sample_weights) == shape.bags() * 20);
    differing += shape.batch_size(0, 0) != shape.batch_size(1, 0) ? 1 : 0;
  }
  CHECK(differing > 5);
}

TEST_CASE("the MLPerf preset has DLRMv2's tables", "[generate]") {
  std::int64_t rows = 0;
  std::int64_t lookups = 0;
  for (const TableStats& entry :
       stats_of({.preset = "mlperf-dlrm-v2", .batch_size = 1, .batches = 1}).tables) {
    rows += entry.table.rows;
    lookups += entry.lookups;
  }
  CHECK(rows == 204'184'588);
  CHECK(lookups == 214);
  CHECK_ERROR(stats_of({.preset = "mlperf-dlrm-v2", .tables = 3}), "leave out `tables`");
  CHECK_ERROR(stats_of({.zipf = -1}), "zipf: ");
}

}  // namespace
}  // namespace embsim::test
