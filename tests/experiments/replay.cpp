#include "embsim/replay.h"

#include "app/report/views.h"
#include "core/base/text.h"
#include "embsim/trace_generate.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

/// Two features read the cached table, and a third reads an uncached one.
TraceReader mixed_trace(const Scratch& scratch, const std::string& name = "cached") {
  TraceWriter writer(
      scratch / "t.h5",
      {.tables = {{name}, {.name = "hbm", .rows = 5, .placement = Placement::device}},
       .features = {{"a", 0}, {"b", 1}, {"c", 0}}});
  writer.append({1, {BatchShape::fixed(3, 1), {7, 7, kPruned, 4, 7, 9}, {0, 3, 4, 6}}});
  writer.append({1, {BatchShape::fixed(3, 1), {9, 9, 1}, {0, 2, 2, 3}}});
  writer.finish();
  return TraceReader(scratch / "t.h5");
}

TEST_CASE("misses are the cached lookups that were absent before their batch", "[replay]") {
  const Scratch scratch;
  TraceReader trace = mixed_trace(scratch);
  const ReplayResult result = replay(trace, {.cache_rows = {33}, .backend = EACH_BACKEND()});
  const CacheResult& cache = result.results.at(0);
  CHECK(cache.cache_rows == 64);
  CHECK(cache.lookups == 7);
  CHECK(cache.misses == 5);
  CHECK(cache.distinct_hit_rate() == 0.25);
  CHECK(cache.uvm_cache_stats == UvmCacheStats{2, 9, 5, 3, 0, 0});
  CHECK(cache.history.at(0).misses == 4);
  CHECK(result.warnings.empty());
}

TEST_CASE("a load factor on an inferred height comes with a warning", "[replay]") {
  const Scratch scratch;
  TraceReader trace = mixed_trace(scratch);
  CHECK(contains(replay(trace).warnings.at(0), "inferred from the ids (\"cached\")"));
  CHECK_ERROR(replay(trace, {.load_factors = {0.1}, .cache_rows = {1}}), "pass one of them");
  CHECK_ERROR(replay(trace, {.policies = {"mru"}}), "choose from fbgemm-lru");
}

TEST_CASE("policies and sizes that run together give what each gives alone on plain", "[replay]") {
  const Scratch scratch;
  generate_trace(
      {.tables = 3, .rows = 20'000, .batch_size = 64, .batches = 30, .zipf = 1.05, .vbe_ranks = 2},
      scratch / "t.h5");
  TraceReader trace(scratch / "t.h5");
  const ReplayResult together = replay(
      trace,
      {.policies = {"fbgemm-lru", "fbgemm-lfu", "fbgemm-direct"}, .load_factors = {0.01, 0.1}});
  for (const CacheResult& cache : together.results) {
    const CacheResult alone =
        replay(trace,
               {.policies = {cache.policy}, .cache_rows = {cache.cache_rows}, .backend = "plain"})
            .results.at(0);
    CHECK(cache.uvm_cache_stats == alone.uvm_cache_stats);
    CHECK(cache.misses == alone.misses);
    CHECK(cache.distinct_misses == alone.distinct_misses);
  }
  CHECK(together.results.at(0).hit_rate() < together.results.at(1).hit_rate());
}

TEST_CASE("options that cannot work are refused, and those that do not act get a warning",
          "[replay]") {
  const Scratch scratch;
  TraceReader trace = mixed_trace(scratch);
  CHECK_ERROR(replay(trace, {.ways = 16}), "ways: FBGEMM has no sets of 16");
  CHECK_ERROR(replay(trace, {.warmup = 2}), "leaves none of the trace's 2 batches");
  CHECK_ERROR(replay(trace, {.sharding = {0}}), "ranks: 0 is out of range");
  CHECK(
      replay(trace, {.policies = {"lru"}, .cache_rows = {9}, .prefetch_depth = 1}).warnings.at(0) ==
      "`prefetch_depth` does not act on lru");
  CHECK(contains(joined(replay(trace, {.lookahead = 2}).warnings), "`lookahead` acts only"));
}

TEST_CASE("names from users' files stay text in a spreadsheet", "[report]") {
  const Scratch scratch;
  TraceReader trace = mixed_trace(scratch, "=A1,\"");
  CHECK(contains(report::to_csv(replay(trace, {.explain = true})), R"(,"'=A1,""",)"));
  CHECK(contains(report::to_csv(curve(trace)), R"("'=A1,""",)"));
}

TEST_CASE("names from users' files stay text in a report", "[report]") {
  const Scratch scratch;
  TraceReader trace = mixed_trace(scratch, "<script>");
  for (const report::Document& document :
       {report::describe(trace_stats(trace)), report::describe(replay(trace, {.explain = true})),
        report::describe(curve(trace)), report::describe(plan(trace, {.budget = 9999}))}) {
    const std::string html = report::to_html("<b>", document);
    CHECK(contains(html, "&#60;script&#62;"));
    CHECK_FALSE(contains(html, "<script"));
    CHECK_FALSE(contains(html, "<b>"));
  }
}

}  // namespace
}  // namespace embsim::test
