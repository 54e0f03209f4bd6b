#include <algorithm>
#include <map>

#include "core/base/files.h"
#include "core/portable/element_math.h"
#include "embsim/key_value.h"
#include "embsim/replay.h"
#include "sim/policies/cache_policy.h"
#include "tests/sim/traces.h"

// tests/peers/against_libcachesim.py holds the classic policies against that library.

namespace embsim::test {
namespace {

std::vector<std::string> all_policies() {
  std::vector<std::string> names;
  for (const PolicyKind& kind : policy_kinds()) names.emplace_back(kind.name);
  return names;
}

TraceReader drifting(int tables = 1) {
  return generated({.tables = tables,
                    .rows = 3000,
                    .pooling = 3,
                    .batch_size = 50,
                    .batches = 120,
                    .zipf = 0.9,
                    .drift = 0.02});
}

CacheResult explained(TraceReader& trace, ReplayOptions options) {
  options.explain = true;
  return replay(trace, options).results.at(0);
}

/// Evicts the cached row of the least rank, by a search. `rank(id, time)` is given at each lookup.
template <class Rank>
std::int64_t misses_by_search(const Ids& ids, std::size_t rows, const Rank& rank) {
  std::map<std::int64_t, std::int64_t> cached;
  std::int64_t misses = 0;
  for (std::int64_t time = 0; time < std::ssize(ids); ++time) {
    if (!cached.contains(ids[time])) {
      ++misses;
      if (cached.size() == rows)
        cached.erase(
            std::ranges::min_element(cached, {}, [](const auto& entry) { return entry.second; }));
      cached[ids[time]] = -1;
    }
    cached[ids[time]] = rank(cached[ids[time]], time);
  }
  return misses;
}

TEST_CASE("LRU, FIFO, LFU and Belady evict what a search would", "[policies]") {
  TraceReader trace = generated({.tables = 1,
                                 .rows = 1500,
                                 .pooling = 7,
                                 .batch_size = GENERATE(1, 100),
                                 .batches = 9,
                                 .zipf = 0.7});
  Ids ids;
  for (const TraceBatch& batch : batches_of(trace))
    ids.insert(ids.end(), batch.sparse.indices.begin(), batch.sparse.indices.end());
  const std::int64_t rows = GENERATE(1, 2, 40, 700);
  using Int = std::int64_t;
  const auto results =
      replay(trace, {.policies = {"lru", "fifo", "lfu", "belady"}, .cache_rows = {rows}}).results;
  CHECK(results[0].misses ==
        misses_by_search(ids, rows, [](Int /*was*/, Int time) { return time; }));
  CHECK(results[1].misses ==
        misses_by_search(ids, rows, [](Int was, Int time) { return was < 0 ? time : was; }));
  CHECK(results[2].misses == misses_by_search(ids, rows, [](Int was, Int time) {
          return ((was >> 20) + 2) << 20 | time;
        }));
  CHECK(results[3].misses == misses_by_search(ids, rows, [&](Int /*was*/, Int time) {
          return ids.end() - std::find(ids.begin() + time + 1, ids.end(), ids[time]);
        }));
}

TEST_CASE("SIEVE, S3-FIFO and ARC give libCacheSim's counts", "[policies]") {
  TraceReader trace = drifting();
  Ids misses;
  for (const CacheResult& cache :
       replay(trace, {.policies = {"sieve", "s3-fifo", "arc"}, .cache_rows = {25, 400}}).results) {
    misses.push_back(cache.misses);
  }
  CHECK(misses == Ids{12902, 7993, 12521, 6742, 12795, 6567});
}

TEST_CASE("every policy's accounts add up, however it is run", "[policies]") {
  TraceReader trace = drifting(3);
  TraceReader tall =
      with_tables(trace, [](auto& tables) { tables[2].rows = std::int64_t{1} << 50; });
  const Turn turn = GENERATE(Turn::lookup, Turn::batch);
  const ReplayOptions options{.policies = all_policies(),
                              .cache_rows = {1, 500},
                              .explain = true,
                              .warmup = 7,
                              .stream = {.threads = 3},
                              .turn = turn};
  const auto of_tall = replay(tall, options).results;
  for (std::size_t c = 0; const CacheResult& cache : replay(trace, options).results) {
    INFO(cache.policy << " with " << cache.cache_rows);
    CHECK(cache.lookups == 113L * 450);
    CHECK(cache.capacity_misses >= 0);
    CHECK(cache.rows_fetched - cache.rows_written_back <= cache.cache_rows);
    const auto sum_of = [](const auto& parts) {
      CacheCounts sum;
      for (const CacheCounts& part : parts) sum += part;
      return sum;
    };
    CHECK(sum_of(cache.history) == cache);
    CHECK(sum_of(cache.ranks) == cache);
    CHECK(sum_of(cache.tables).link_bytes() == cache.link_bytes());
    CHECK(of_tall.at(c++).tables.at(1) == cache.tables.at(1));

    const CacheResult quick = replay(trace, {.policies = {cache.policy},
                                             .cache_rows = {cache.cache_rows},
                                             .warmup = 7,
                                             .turn = turn})
                                  .results.at(0);
    CHECK(quick ==
          CacheCounts{cache.lookups, cache.misses, cache.distinct_lookups, cache.distinct_misses});
    CHECK(quick.uvm_cache_stats == cache.uvm_cache_stats);
    if (!cache.uvm_cache_stats) continue;
    CHECK(cache.uncached_lookups == cache.uvm_cache_stats->num_conflict_misses);
    if (cache.policy != "fbgemm-lru") continue;
    CHECK(cache.rows_fetched == cache.uvm_cache_stats->num_unique_misses -
                                    cache.uvm_cache_stats->num_conflict_unique_misses);
  }
}

TEST_CASE("a cache with a line for every row has only cold misses, and conflicts if it has sets",
          "[policies]") {
  TraceReader trace = drifting();
  const std::string policy = GENERATE(from_range(all_policies()));
  if (policy == "static") return;
  const CacheResult cache = explained(trace, {.policies = {policy}, .load_factors = {1}});
  CHECK(cache.capacity_misses == 0);
  CHECK(cache.cold_misses > 2000);
  CHECK((cache.conflict_misses > 0) == cache.uvm_cache_stats.has_value());
}

TEST_CASE("the kv policy counts what a key-value module does", "[policies]") {
  // The larger cache is sparse in the replay.
  const auto [rows, sets] = GENERATE(std::pair(3000, 3), std::pair(40'000, 17'000));
  TraceReader trace = generated(
      {.tables = 2, .rows = rows, .pooling = 9, .batch_size = 30, .batches = 40, .zipf = 0.6});
  const CacheResult cache = explained(trace, {.policies = {"kv"}, .cache_rows = {32L * sets}});

  const auto stream = stream_on("plain");
  KeyValueEmbedding module(*stream, {.tables = {{.name = "a", .dim = 1, .module = Module::kv},
                                                {.name = "b", .dim = 1, .module = Module::kv}},
                                     .store = Store::dram,
                                     .cache_sets = sets});
  for (const TraceBatch& batch : batches_of(trace)) {
    std::vector<float> output(module.output_size(batch.sparse.view()));
    module.forward(*stream, batch.sparse.view(), output);
  }
  const KeyValueCounters counters = module.counters();
  CHECK(cache.distinct_lookups == counters.distinct_lookups);
  CHECK(cache.distinct_misses == counters.distinct_misses);
  CHECK(cache.distinct_misses - cache.rows_fetched == counters.scratch_rows);
  CHECK((counters.scratch_rows > 0) == (sets == 3));
  CHECK(counters.distinct_misses < counters.distinct_lookups);
}

/// The first ids that fall in one of two sets.
Ids of_set(std::uint64_t set, std::size_t count) {
  Ids ids;
  for (std::int64_t id = 0; ids.size() < count; ++id) {
    if (fmix64(id) % 2 == set) ids.push_back(id);
  }
  return ids;
}

TEST_CASE("a miss is put down to the set, the size or a lock", "[policies]") {
  const Ids same = of_set(0, 33);
  const Ids full(same.begin(), same.end() - 1);
  const std::string backend = EACH_BACKEND();
  const auto causes = [&](const std::vector<Ids>& bags, int depth) {
    TraceReader trace = trace_of_bags(bags);
    const CacheResult cache =
        explained(trace, {.cache_rows = {64}, .prefetch_depth = depth, .backend = backend});
    return Ids{cache.capacity_misses, cache.conflict_misses, cache.locked_misses};
  };
  CHECK(causes({same, same}, 1) == Ids{0, 1, 0});
  CHECK(causes({same, of_set(1, 32), same}, 0) == Ids{1, 0, 0});
  CHECK(causes({full, {same.back()}, {same.back()}}, 1) == Ids{0, 0, 1});
  CHECK(causes({full, {same.back()}, {same.back()}}, 0) == Ids{0, 0, 0});
}

TEST_CASE("64 ways hold what 32 cannot, alike on both CPU backends", "[policies]") {
  TraceReader trace = drifting(2);
  ReplayOptions options{.policies = {"fbgemm-lru", "fbgemm-lfu"},
                        .cache_rows = {1, 700},
                        .ways = 64,
                        .explain = true};
  const auto results = replay(trace, options).results;
  CHECK(results.at(1).cache_rows == 704);
  options.backend = "plain";
  for (std::size_t c = 0; const CacheResult& cache : replay(trace, options).results)
    CHECK(cache == results.at(c++));
  options.backend = "emulated";
  CHECK_ERROR(replay(trace, options), "emulated: has warps of 32 lanes");

  TraceReader one_set = trace_of_bags({of_set(0, 64), of_set(0, 64)});
  CHECK(explained(one_set, {.cache_rows = {64}, .ways = 64}).misses == 64);
  CHECK(explained(one_set, {.cache_rows = {64}}).misses == 96);
}

TEST_CASE("passes do not turn a batch's own repeats into hits", "[policies]") {
  TraceReader trace = trace_of_bags({{1, 2, 1, 2}, {1, 3, 3, 3}});
  const CacheResult cache = replay(trace, {.multipass = {2, 1}}).results.at(0);
  CHECK(cache == CacheCounts{8, 7, 4, 3});
  CHECK(cache.uvm_cache_stats.value_or(UvmCacheStats()).num_calls == 4);
}

TEST_CASE("a cache of one set has no conflicts, in passes or not", "[policies]") {
  TraceReader trace =
      generated({.tables = 1, .rows = 60, .pooling = 1, .batch_size = 12, .batches = 300});
  const CacheResult cache =
      explained(trace, {.cache_rows = {32}, .multipass = {GENERATE(1, 4), 1}});
  CHECK((cache.conflict_misses == 0 && cache.capacity_misses > 1000));
}

TEST_CASE("static keeps the hottest rows of its warm-up", "[policies]") {
  TraceReader trace = trace_of_bags({{5, 6, 7, 7}, {7, 5, 6, 6, 8}});
  const CacheResult cache =
      explained(trace, {.policies = {"static"}, .cache_rows = {2}, .warmup = 1});
  CHECK((cache.misses == 3 && cache.uncached_lookups == 3 && cache.rows_fetched == 0));
  CHECK(cache.bytes_to_gpu == 4L * (3 + 2));
  CHECK(cache.bytes_to_host == 4L * 2);
  CHECK(contains(replay(trace, {.policies = {"static"}}).warnings.at(0), "from the first 1 batch"));
}

TEST_CASE("lookahead spares what the next batches need, and never evicts its own", "[policies]") {
  TraceReader trace = trace_of_bags({{1}, {2}, {3}, {4}, {1}, {1, 5, 6, 6}});
  const auto with = [&](int batches) {
    return explained(trace, {.policies = {"lookahead"}, .cache_rows = {2}, .lookahead = batches});
  };
  CHECK(with(1).misses == 8);
  CHECK(with(2).misses == 7);
  CHECK(with(2).uncached_lookups == 2);

  TraceReader singles =
      generated({.tables = 1, .rows = 99, .pooling = 1, .batch_size = 1, .batches = 900});
  const auto misses = [&](const char* policy, int batches) {
    return replay(singles, {.policies = {policy}, .cache_rows = {30}, .lookahead = batches})
        .results.at(0)
        .misses;
  };
  CHECK(misses("lookahead", 0) == misses("lru", 0));
  CHECK(misses("lookahead", 1000) == misses("belady", 0));
}

}  // namespace
}  // namespace embsim::test
