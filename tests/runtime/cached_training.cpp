#include "core/names.h"
#include "embsim/replay.h"
#include "tests/runtime/training.h"
#include "tests/support/support.h"

// Properties of training through the cache, over seeded modules and batches.

namespace embsim::test {
namespace {

struct Mode {
  CacheAlgorithm algorithm;
  int ahead;
  std::int64_t passes;
};

constexpr std::array kModes{Mode{CacheAlgorithm::lru, 0, 1}, Mode{CacheAlgorithm::lru, 1, 1},
                            Mode{CacheAlgorithm::lru, 0, 3}, Mode{CacheAlgorithm::lru, 1, 4},
                            Mode{CacheAlgorithm::lru, 2, 1}, Mode{CacheAlgorithm::lfu, 0, 1}};

Course in_mode(Course course, const Mode& mode) {
  course.ahead = mode.ahead;
  course.options.cache.algorithm = mode.algorithm;
  course.options.cache.prefetch_pipeline = mode.ahead > 0;
  course.options.cache.multipass = {mode.passes, 1};
  return course;
}

Course without_cache(Course course) {
  for (TableSpec& table : course.options.tables) table.placement = Placement::device;
  return course;
}

CacheResult replayed(const Course& course) {
  const Scratch scratch;
  const BatchShape& shape = course.batches[0].shape;
  TraceSchema schema{.tables = course.options.tables,
                     .vbe_ranks = shape.is_variable() ? shape.ranks() : 0};
  // As TorchRec would, replay gives each width a TBE of its own under prefetch.
  for (TableSpec& table : schema.tables) table.dim = 4;
  for (const int table : course.options.feature_table_map) {
    schema.features.push_back({"f" + std::to_string(schema.features.size()), table});
  }
  TraceWriter writer(scratch / "t.h5", schema);
  for (JaggedBatch batch : course.batches) {
    batch.per_sample_weights.clear();
    writer.append({shape.is_variable() ? 100 : batch.shape.batch_size(0, 0), batch});
  }
  writer.finish();

  TraceReader trace(scratch / "t.h5");
  const CacheOptions& cache = course.options.cache;
  return replay(trace, {.policies = {std::string(name_of(cache.algorithm))},
                        .cache_rows = {cache.sets * kCacheWays},
                        .prefetch_depth = course.ahead,
                        .multipass = cache.multipass})
      .results.at(0);
}

void require_invisible_cache(std::uint64_t seed) {
  const Course course = any_course(seed);
  std::vector<Training> on_plain;
  std::vector backends = backend_names();
  if (backends.front() != "plain") backends.insert(backends.begin(), "plain");
  for (const std::string& backend : backends) {
    const auto stream = stream_on(backend, {.threads = 3, .seed = seed});
    const Training uncached = train(*stream, without_cache(course));
    REQUIRE(uncached.finite);
    for (std::size_t m = 0; m < kModes.size(); ++m) {
      INFO("seed " << seed << ", " << backend << ", mode " << m);
      const Training cached = train(*stream, in_mode(course, kModes[m]));
      REQUIRE((cached.results == uncached.results));

      if (backend == "plain") on_plain.push_back(cached);
      REQUIRE((cached.cache_states == on_plain.at(m).cache_states));
      REQUIRE(cached.counters == on_plain.at(m).counters);
    }
  }
  for (std::size_t m = 0; m < kModes.size(); ++m) {
    INFO("seed " << seed << ", mode " << m);
    const CacheResult result = replayed(in_mode(course, kModes[m]));
    const CacheCounters& counters = on_plain[m].counters;
    CHECK(counters.uvm == result.uvm_cache_stats);
    // A module counts each pass as a batch, and replay does so only in FBGEMM's counters.
    if (in_mode(course, kModes[m]).options.cache.multipass.num_passes == 1) {
      CHECK(result == CacheCounts{counters.lookups, counters.misses, counters.distinct_lookups,
                                  counters.distinct_misses});
    }
    CHECK(counters.misses < counters.lookups);
    if (course.options.cache.sets > 1) continue;
    CHECK(counters.uvm.num_conflict_misses > 0);
    CHECK((on_plain[m].cache_states.front() != on_plain[m].cache_states.back()));
  }
}

TEST_CASE("a cache changes no bit of training, and counts alike on all backends and in replay",
          "[embedding]") {
  require_invisible_cache(GENERATE(range(0, 24)));
}

TEST_CASE("nor does it over many more seeds", "[embedding][.long]") {
  require_invisible_cache(GENERATE(range(24, 300)));
}

TEST_CASE("training gives the same bits on any threads and under any schedule", "[embedding]") {
  const Course course = in_mode(any_course(GENERATE(range(0, 8))), kModes[3]);
  const std::string backend = EACH_BACKEND();
  CHECK((train(*stream_on(backend, {.threads = 1, .seed = 1}), course).results ==
         train(*stream_on(backend, {.threads = 4, .seed = 2}), course).results));
}

}  // namespace
}  // namespace embsim::test
