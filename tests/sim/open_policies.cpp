// Batch turns, admission rules, and a user's own policies.

#include <list>
#include <stdexcept>

#include "embsim/pipeline.h"
#include "embsim/replay.h"
#include "tests/package/policies.h"
#include "tests/sim/traces.h"

namespace embsim::test {
namespace {

const std::vector<std::string> kLookupPolicies{"lru", "fifo", "lfu", "sieve", "s3-fifo", "arc"};

TraceReader skewed(double drift = 0.02) {
  return generated({.tables = 2,
                    .rows = 3000,
                    .pooling = 3,
                    .batch_size = 50,
                    .batches = 80,
                    .zipf = 0.9,
                    .drift = drift});
}

TEST_CASE("policies take batch turns beside FBGEMM's, unless told otherwise", "[policies]") {
  // The batch has more rows than the cache, so LRU by lookup evicts each row before its next use.
  Ids ids;
  for (std::int64_t id = 0; id < 40; ++id) ids.push_back(id);
  TraceReader trace = trace_of_bags({ids, ids, ids});
  ReplayOptions options{.policies = {"lru", "fbgemm-lru"}, .cache_rows = {32}, .explain = true};
  const auto fair = replay(trace, options).results;
  CHECK((fair[0].by_batch && fair[0].misses == 40 + 8 + 8));
  CHECK(CacheCounts(fair[0]) == fair[1]);
  options.turn = Turn::lookup;
  CHECK(replay(trace, options).results[0].misses == 120);
  CHECK(replay(trace, {.policies = {"lru"}, .cache_rows = {32}}).results[0].misses == 120);
}

TEST_CASE("with one lookup a batch, the two turns are the same", "[policies]") {
  TraceReader trace =
      generated({.tables = 1, .rows = 99, .pooling = 1, .batch_size = 1, .batches = 600});
  ReplayOptions options{.policies = kLookupPolicies,
                        .cache_rows = {1, 30},
                        .explain = true,
                        .admissions = {"none", "tinylfu", "count"}};
  const auto by_lookup = replay(trace, options).results;
  options.turn = Turn::batch;
  for (std::size_t c = 0; const CacheResult& cache : replay(trace, options).results)
    CHECK(cache == by_lookup.at(c++));
}

TEST_CASE("a row that its own batch evicts is served from the host", "[policies]") {
  TraceReader trace = trace_of_bags({{1, 2}, {1, 3, 3}});
  const CacheResult cache = replay(trace, {.policies = {"fifo"},
                                           .cache_rows = {2},
                                           .explain = true,
                                           .warmup = 1,
                                           .turn = Turn::batch})
                                .results.at(0);
  CHECK(Ids{cache.misses, cache.uncached_lookups, cache.rows_fetched, cache.rows_written_back} ==
        Ids{2, 1, 1, 1});
}

TEST_CASE("no policy with batch turns has fewer distinct misses than Belady's", "[policies]") {
  TraceReader trace = skewed();
  ReplayOptions options{.policies = kLookupPolicies,
                        .cache_rows = {GENERATE(32, 640)},
                        .admissions = {"none", "tinylfu", "count"}};
  options.policies.insert(options.policies.end(),
                          {"fbgemm-lru", "fbgemm-lfu", "lookahead", "belady"});
  auto results = replay(trace, options).results;
  const std::int64_t least = results.back().distinct_misses;
  results.pop_back();
  for (const CacheResult& cache : results) CHECK(cache.distinct_misses > least);

  TraceReader small = trace_of_bags({{1, 2, 3}, {3, 4}, {2, 2}, {1, 4}});
  CHECK(replay(small, {.policies = {"belady"}, .cache_rows = {2}, .turn = Turn::batch})
            .results.at(0)
            .distinct_misses == 5);
}

TEST_CASE("a count threshold admits a row at that lookup", "[policies]") {
  TraceReader trace = trace_of_bags({{1, 1, 2}, {1, 1, 2}});
  const CacheResult cache = replay(trace, {.policies = {"lru"},
                                           .cache_rows = {2},
                                           .explain = true,
                                           .admissions = {"count"},
                                           .admit_count = 3})
                                .results.at(0);
  CHECK(cache.policy == "lru+count");
  CHECK(Ids{cache.misses, cache.uncached_lookups, cache.rows_fetched} == Ids{5, 4, 1});
  CHECK_FALSE(cache.filled);
}

TEST_CASE("TinyLFU over LRU is what a plain model of it gives", "[policies]") {
  constexpr std::size_t kRows = 40;
  TraceReader trace = generated(
      {.tables = 1, .rows = 900, .pooling = 4, .batch_size = 20, .batches = 60, .zipf = 0.8});
  std::list<std::int64_t> order;
  std::vector<int> counts(900);
  std::int64_t misses = 0;
  for (std::size_t time = 0; const TraceBatch& batch : batches_of(trace)) {
    for (const std::int64_t id : batch.sparse.indices) {
      counts[id] = std::min(counts[id] + 1, 15);
      if (++time % (10 * kRows) == 0) {
        for (int& count : counts) count /= 2;
      }
      misses += order.remove(id) == 0 ? 1 : 0;
      if (order.size() == kRows && counts[id] > counts[order.front()]) order.pop_front();
      if (order.size() < kRows) order.push_back(id);
    }
  }
  const auto results =
      replay(trace, {.policies = {"lru"}, .cache_rows = {kRows}, .admissions = {"none", "tinylfu"}})
          .results;
  CHECK(results.at(1).misses == misses);
  CHECK(misses < results.at(0).misses);
}

TEST_CASE("a user's policy gets the shards, rules and steady rate of a built-in one",
          "[policies]") {
  TraceReader trace = skewed();
  ReplayOptions options{.policies = {"mine", "sieve"},
                        .load_factors = {0.1, 0.9},
                        .explain = true,
                        .turn = GENERATE(Turn::lookup, Turn::batch),
                        .admissions = {"none", "tinylfu"}};
  options.sharding.ranks = 3;
  options.sharding.sharding = Sharding::row_wise;
  options.plugins.add<example::Sieve>("mine");
  const auto results = replay(trace, options).results;
  for (std::size_t c = 0; c < 4; ++c) {
    CHECK(results.at(c) == results.at(c + 4));
    CHECK(results[c].ranks == results[c + 4].ranks);
    CHECK(results[c].steady_distinct_hit_rate.rate == results[c + 4].steady_distinct_hit_rate.rate);
  }
}

TEST_CASE("a pipeline's step follows its policy", "[policies]") {
  TraceReader trace = skewed(/*drift=*/0);
  PipelineOptions options{.schedules = {"base"}, .load_factor = 0.1, .steps = 8};
  options.plugins.add<example::Fifo>("mine");
  const auto step_with = [&](const char* policy) {
    options.policy = policy;
    return pipeline(trace, options).results.at(0).step_us;
  };
  CHECK(step_with("mine") == step_with("fifo"));
  CHECK(step_with("mine") != step_with("fbgemm-lru"));
  CHECK_ERROR(step_with("belady"), "policy: belady must know later batches");
}

struct EvictsStranger : example::Fifo {
  using Fifo::Fifo;
  CacheKey evict() override { return 77; }
};

struct NeverHits : example::Fifo {
  using Fifo::Fifo;
  bool hit(CacheKey /*key*/) override { return false; }
};

struct Throws : example::Fifo {
  using Fifo::Fifo;
  CacheKey evict() override { throw std::out_of_range("no queue"); }
};

/// Returns the same keys for every batch.
struct Drops : BatchPolicy {
  Drops(std::int64_t /*rows*/, std::vector<CacheKey> keys) : leaving(std::move(keys)) {}
  std::vector<CacheKey> update(std::span<const CacheKey> /*keys*/,
                               std::span<const std::uint8_t> /*hits*/) override {
    return leaving;
  }
  std::vector<CacheKey> leaving;
};

TEST_CASE("a policy's fault is an error with its name and the batch", "[policies]") {
  TraceReader trace = trace_of_bags({{1, 2}, {1}, {3}});
  ReplayOptions options{.cache_rows = {2}, .turn = GENERATE(Turn::lookup, Turn::batch)};
  options.plugins.add<EvictsStranger>("a");
  options.plugins.add<NeverHits>("b");
  options.plugins.add<Throws>("c");
  options.plugins.add<Drops>("d", std::vector<CacheKey>());
  options.plugins.add<Drops>("e", std::vector<CacheKey>{-1});
  options.plugins.add<example::Lru>("lru");
  const auto run = [&](const char* policy) {
    options.policies = {policy};
    replay(trace, options);
  };
  CHECK_ERROR(run("a"), "policy \"a\", batch 2: evict() gave 77, which is not in the cache");
  CHECK_ERROR(run("b"), "policy \"b\", batch 1: hit(");
  CHECK_ERROR(run("c"), "policy \"c\", batch 2: no queue");
  CHECK_ERROR(run("d"), "policy \"d\", batch 2: update() has left 3 rows in a cache of 2");
  CHECK_ERROR(run("e"), "policy \"e\", batch 0: update() gave -1");
  CHECK_ERROR(run("lru"), "policy: \"lru\" names two policies");
}

}  // namespace
}  // namespace embsim::test
