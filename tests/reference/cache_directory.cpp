#include <numeric>

#include "core/base/zipf.h"
#include "core/id_numbering.h"
#include "embsim/cache.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Ids = std::vector<LinearId>;
using Lines = std::vector<CacheLine>;

struct Cache {
  Cache(const std::string& backend, CacheConfig config)
      : stream(stream_on(backend)), directory(make_cache_directory(*stream, config)) {}

  Lines prefetch(const Ids& ids) const {
    const Buffer<CacheLine> lines(stream->backend(), std::ssize(ids));
    directory->prefetch(*stream, upload(*stream, ids).view(), lines.view());
    return lines.to_host(*stream);
  }
  CacheCounters counters() const { return directory->counters(*stream); }

  std::unique_ptr<Stream> stream;
  std::unique_ptr<CacheDirectory> directory;
};

Ids ids_from(LinearId first, int count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

TEST_CASE("a hit protects its line from the misses of its own batch", "[cache]") {
  const Cache cache(EACH_BACKEND(), {1, 1000});
  cache.prefetch(ids_from(500, 32));
  Ids batch = ids_from(0, 32);
  batch.insert(batch.end(), {500, 31, 1000, 1000});

  const Lines lines = cache.prefetch(batch);
  CHECK(Lines(lines.begin() + 31, lines.end()) ==
        Lines{kNotCached, 0, kNotCached, kNotCached, kNotCached});
  cache.prefetch({});
  CHECK(cache.counters() == CacheCounters{.uvm = {2, 68, 66, 64, 1, 2},
                                          .lookups = 66,
                                          .misses = 65,
                                          .distinct_lookups = 65,
                                          .distinct_misses = 64});
}

TEST_CASE("the least recently used line goes first", "[cache]") {
  const Cache cache(EACH_BACKEND(), {1, 1000});
  Lines line_of;
  for (LinearId id = 0; id < 32; ++id) line_of.push_back(cache.prefetch({id}).front());
  cache.prefetch({0});
  CHECK(cache.prefetch({101, 100}) == Lines{line_of[2], line_of[1]});
}

TEST_CASE("ids that agree in their low 32 bits are different ids", "[cache]") {
  const Cache cache(EACH_BACKEND(), {1, LinearId{1} << 40});
  CHECK(cache.prefetch({5, 5 + (LinearId{1} << 32), (LinearId{1} << 32) - 1}) == Lines{0, 2, 1});
}

TEST_CASE("simd's hash in floating point finds plain's sets, however many there are", "[cache]") {
  const CacheConfig config{GENERATE(1, 3, 49, 4096, 65'537, 300'007),
                           GENERATE((LinearId{1} << 32) - 2, LinearId{1} << 62)};
  Random random(config.sets);
  Ids ids(20'003);
  for (LinearId& id : ids) id = random.below(config.sentinel);
  REQUIRE((Cache("simd", config).prefetch(ids) == Cache("plain", config).prefetch(ids)));
}

TEST_CASE("simd's 16-bit clock can run out without changing any line", "[cache]") {
  const int depth = GENERATE(0, 60);
  const CacheConfig config{.sets = 3, .sentinel = 400, .locking = depth > 0};
  const Cache plain("plain", config);
  const Cache simd("simd", config);
  const ZipfRows popular(400, depth > 0 ? 0.6 : 1.2);
  Random random(3);
  int differences = 0;
  for (int step = 0; step < 70'000; ++step) {
    const Ids ids{popular(random), popular(random), popular(random)};
    differences += plain.prefetch(ids) == simd.prefetch(ids) ? 0 : 1;
    if (plain.directory->locked_batches() <= depth) continue;
    plain.directory->release();
    simd.directory->release();
  }
  CHECK((plain.counters().uvm.num_conflict_misses > 0) == (depth > 0));
  CHECK(differences == 0);
  CHECK(plain.counters() == simd.counters());
}

TEST_CASE("a line stays locked until the last batch that uses it is released", "[cache]") {
  const Cache cache(EACH_BACKEND(), {.sets = 1, .sentinel = 1000, .locking = true});
  const Lines first = cache.prefetch(ids_from(0, 32));
  CHECK(cache.prefetch({5, 100}) == Lines{first[5], kNotCached});
  cache.directory->release();
  const Lines third = cache.prefetch(ids_from(200, 32));
  CHECK(third.back() == kNotCached);
  CHECK(std::count(third.begin(), third.end(), first[5]) == 0);
  cache.directory->release();
  CHECK(cache.prefetch({300, 301}) == Lines{first[5], kNotCached});
  cache.directory->release();
  cache.directory->release();
  CHECK_ERROR(cache.directory->release(), "no batch");
}

TEST_CASE("passes count as batches, but evict nothing that an earlier pass brought", "[cache]") {
  const std::string backend = EACH_BACKEND();
  Ids ids = ids_from(0, 40);
  std::reverse(ids.begin(), ids.end());
  const Cache cache(backend, {.sets = 1, .sentinel = 1000, .multipass = {2, 1}});
  const Lines lines = cache.prefetch(ids);
  // In one pass, the smallest 32 ids would have won.
  CHECK(std::count(lines.begin(), lines.begin() + 20, kNotCached) == 0);
  CHECK(std::count(lines.begin() + 20, lines.begin() + 28, kNotCached) == 8);
  CHECK(cache.counters().uvm == UvmCacheStats{2, 40, 40, 40, 8, 8});

  const Cache whole(backend, {.sets = 1, .sentinel = 1000, .multipass = {2, 40}});
  CHECK(whole.prefetch(ids).front() == kNotCached);
  CHECK(whole.counters().uvm.num_calls == 1);
}

Ids repeated(const Ids& ids, int times) {
  Ids all;
  for (int time = 0; time < times; ++time) all.insert(all.end(), ids.begin(), ids.end());
  return all;
}

TEST_CASE("LFU counts every occurrence, also of ids that it turned away", "[cache]") {
  const Cache cache(EACH_BACKEND(), {1, 1000, CacheAlgorithm::lfu});
  cache.prefetch(repeated(ids_from(100, 32), 3));
  // 7 ties with the residents' 3 and replaces one; 9 has 1, then 2, then 3.
  CHECK(cache.prefetch({7, 7, 7, 9}) == Lines{0, 0, 0, kNotCached});
  CHECK(cache.prefetch({9}) == Lines{kNotCached});
  CHECK(cache.prefetch({9}) == Lines{0});
  // 100 and 7 have left, but kept their counts.
  CHECK(cache.prefetch({100, 7}) == Lines{1, 0});
  CHECK(cache.counters() == CacheCounters{.uvm = {.num_conflict_misses = 2},
                                          .lookups = 104,
                                          .misses = 104,
                                          .distinct_lookups = 38,
                                          .distinct_misses = 38});
}

TEST_CASE("LFU may evict a line that its own batch hit", "[cache]") {
  const Cache cache(EACH_BACKEND(), {1, 1000, CacheAlgorithm::lfu});
  Ids first = repeated(ids_from(100, 31), 5);
  first.push_back(0);
  CHECK(cache.prefetch(first).back() == 31);
  CHECK(cache.prefetch({0, 0, 8, 8, 8}) == Lines{kNotCached, kNotCached, 31, 31, 31});
  CHECK(cache.counters().uvm.num_conflict_misses == 2);
  CHECK_ERROR(Cache("emulated", {1, LinearId{1} << 61, CacheAlgorithm::lfu}),
              "cannot keep a count");
}

TEST_CASE("a direct-mapped line goes to a hit, or else to the earliest miss", "[cache]") {
  // Of ten sets, ids 2 and 4 share set 7, and id 1 has set 4.
  const std::string backend = EACH_BACKEND();
  const Cache cache(backend, {10, 8, CacheAlgorithm::direct_mapped});
  CHECK(cache.prefetch({4, 2, 4, 8, 1}) == Lines{7, kNotCached, 7, kNotCached, 4});
  CHECK(cache.prefetch({2}) == Lines{7});
  CHECK(cache.prefetch({4, 2}) == Lines{kNotCached, 7});
  CHECK(cache.counters() == CacheCounters{.uvm = {3, 8, 0, 0, 3, 2},
                                          .lookups = 7,
                                          .misses = 6,
                                          .distinct_lookups = 6,
                                          .distinct_misses = 5});
  CHECK(Cache(backend, {1, 8, CacheAlgorithm::direct_mapped}).prefetch({7, 7, 7, 2}) ==
        Lines{0, 0, 0, kNotCached});
}

TEST_CASE("a set with many times more misses than ways keeps the same ones as on plain",
          "[cache]") {
  using enum CacheAlgorithm;
  const CacheConfig config{GENERATE(1, 3), 5000, GENERATE(lru, lfu, direct_mapped)};
  const Cache cache(EACH_BACKEND(), config);
  const Cache plain("plain", config);
  Random random(config.sets);
  for (const int count : {33, 64, 97, 160, 1100}) {
    Ids ids = ids_from(random.below(3000), count);
    for (int i = 0; i < count; ++i)
      ids.push_back(random.chance(0.5) ? 4999 : ids[random.below(count)]);
    std::reverse(ids.begin(), ids.end());
    REQUIRE((cache.prefetch(ids) == plain.prefetch(ids)));
  }
  CHECK(cache.counters() == plain.counters());
}

TEST_CASE("the clock counts batches, whether they are empty or take several passes", "[cache]") {
  const Cache cache(EACH_BACKEND(), {.sets = 1, .sentinel = 1000, .multipass = {3, 1}});
  for (const int count : {9, 0, 1}) cache.prefetch(ids_from(0, count));
  std::int64_t batches = 0;
  cache.stream->copy(cache.directory->clock(), View(&batches, 1));
  CHECK(batches == 3);
}

TEST_CASE("a cache that makes its sets on demand hits and counts as any other", "[cache]") {
  const std::string backend = GENERATE("plain", "simd");
  CacheConfig config{GENERATE(7, 300), 50'000, static_cast<CacheAlgorithm>(GENERATE(0, 1, 2))};
  config.locking = config.algorithm == CacheAlgorithm::lru;
  const Cache dense("plain", config);
  config.sparse = true;
  const Cache sparse(backend, config);
  const auto absent = [](Lines lines) {
    for (CacheLine& line : lines) line = line == kNotCached ? 1 : 0;
    return lines;
  };
  Random random(config.sets);
  for (int batch = 0; batch < 60; ++batch) {
    Ids ids(20L * batch);
    for (LinearId& id : ids) id = random.below(1 + random.below(config.sentinel));
    REQUIRE((absent(sparse.prefetch(ids)) == absent(dense.prefetch(ids))));
    if (!config.locking || batch < 2) continue;
    for (const Cache* cache : {&dense, &sparse}) cache->directory->release();
  }
  CHECK(sparse.counters() == dense.counters());
}

TEST_CASE("a numbering keeps its ordinals when it moves from a hash table to an array", "[cache]") {
  constexpr std::int64_t kSpan = 10'000;
  Ids ids;
  for (std::int64_t i = 0; i < kSpan; ++i) ids.push_back(i * i % kSpan);
  std::vector<IdOrdinal> hashed(ids.size());
  std::vector<IdOrdinal> moved(ids.size());
  IdNumbering by_hash;
  IdNumbering bounded = IdNumbering::below(kSpan);
  by_hash.number(ids, hashed.data());
  bounded.number(ids, moved.data());
  CHECK(moved == hashed);
  CHECK(bounded.ids() == by_hash.ids());
}

TEST_CASE("a directory refuses ids outside its space, and impossible sizes", "[cache]") {
  const std::string backend = EACH_BACKEND();
  const CacheConfig config{2, 100, static_cast<CacheAlgorithm>(GENERATE(0, 1, 2))};
  CHECK_ERROR(Cache(backend, config).prefetch({1, 101}), "ids[1]: ");
  CHECK_ERROR(Cache(backend, config).prefetch({-1}), "ids[0]: ");
  CHECK_ERROR(Cache(backend, {0, 100}), "cannot have 0 sets");
  CHECK_ERROR(Cache(backend, {1 << 26, 100}), "cannot have 67,108,864 sets");
}

TEST_CASE("a load factor gives FBGEMM's number of sets", "[cache]") {
  CHECK(cache_sets_for(4070, 0.2) == 26);
  CHECK(cache_sets_for(164, 0.2) == 1);
  CHECK(cache_sets_for(165, 0.2) == 2);
  CHECK(cache_sets_for(3, 0.2) == 1);
  CHECK(cache_sets_for(4070, 0.2, /*ways=*/1) == 814);
  CHECK(cache_sets_for(100, 1.5) == 5);
  CHECK_ERROR(cache_sets_for(100, 0), "not a positive number");
}

}  // namespace
}  // namespace embsim::test
