#include <algorithm>
#include <set>

#include "check/any_input.h"
#include "check/exact_problem.h"
#include "check/ops/caching.h"
#include "core/portable/element_math.h"

namespace embsim {
namespace {

constexpr const char* kLocations = "lxu_cache_locations";

/// The outputs are "lxu_cache_locations", of all batches end to end; "uvm_cache_stats"; and
/// "lookup_stats", which holds the four other `CacheCounters`. The parts are the cache's sets,
/// since ids in different sets never meet.
struct PrefetchInputs {
  CheckedCache cache;
  std::vector<std::vector<LinearId>> batches{};

  static std::string_view op() { return "cache_prefetch"; }
  std::int64_t set_of(LinearId id) const { return SetHash(cache.config.sets)(id); }

  Parts parts() const {
    std::set<std::int64_t> sets;
    for (const auto& ids : batches) {
      for (const LinearId id : ids) sets.insert(set_of(id));
    }
    return {sets.begin(), sets.end()};
  }

  std::optional<std::int64_t> part_of(const WrongValue& value) const {
    if (value.output != kLocations) return std::nullopt;
    const auto [b, i] = locate(batches, value.position);
    return set_of(batches[b][i]);
  }

  PrefetchInputs only(const Parts& kept) const {
    PrefetchInputs fewer{{cache.config, cache.prefetch_depth}, batches};
    for (auto& ids : fewer.batches)
      std::erase_if(ids,
                    [&](LinearId id) { return !std::ranges::binary_search(kept, set_of(id)); });
    return fewer;
  }

  void describe(CaseIo& io) {
    CacheConfig& config = cache.config;
    io.required("policy", config.algorithm);
    io.required("cache_sets", config.sets);
    io.required("total_cache_hash_size", config.sentinel);
    io.settings({Field("prefetch_depth", cache.prefetch_depth, "the batches that stay locked")
                     .within(0, CacheDirectory::kMaxLockedBatches - 1)},
                config.locking);
    config.locking = cache.prefetch_depth > 0;
    io.settings(fields_of(config.multipass), config.multipass.num_passes > 1);
    io.required("batches", batches, read_integer_rows);
  }

  Outputs run(Stream& stream) const {
    std::unique_ptr<CacheDirectory>& directory = (*cache.directories)[&stream];
    if (!directory) directory = make_cache_directory(stream, cache.config);
    std::int64_t total = 0;
    for (const auto& ids : batches) total += std::ssize(ids);
    CallArrays arrays(stream);
    const View locations = arrays.output<CacheLine>(kLocations, total);
    for (std::int64_t b = 0, done = 0; b < std::ssize(batches); ++b) {
      const View ids = arrays.input(batches[b]);
      if (directory->locked_batches() > cache.prefetch_depth) directory->release();
      try {
        directory->prefetch(stream, ids, locations.subview(done, ids.size()));
      } catch (const Error& error) {
        throw error.within(fmt::format("batches[{}]", b));
      }
      done += ids.size();
    }

    const CacheCounters counters = directory->counters(stream);
    const auto uvm = counters.uvm.values();
    Outputs outputs = arrays.take_outputs();
    outputs["uvm_cache_stats"] = HostArray(View(uvm.data(), std::ssize(uvm)));
    outputs["lookup_stats"] = HostArray(std::vector{
        counters.lookups, counters.misses, counters.distinct_lookups, counters.distinct_misses});
    return outputs;
  }

  std::string place_in(const std::string& name, std::int64_t position) const {
    constexpr std::array<std::string_view, 4> kLookupStats{"lookups", "misses", "distinct lookups",
                                                           "distinct misses"};
    const std::string_view policy = name_of(cache.config.algorithm);
    if (name == "uvm_cache_stats")
      return fmt::format("{}, {}", policy, UvmCacheStats::kNames[position]);
    if (name == "lookup_stats") return fmt::format("{}, {}", policy, kLookupStats[position]);

    const auto [b, i] = locate(batches, position);
    return fmt::format("{}, {}location {} (id {})", policy,
                       batches.size() > 1 ? fmt::format("batch {}, ", b) : "", i, batches[b][i]);
  }
};

/// The given ids come twice, with half of them between. The cache is too small for them, or has a
/// set for each.
std::unique_ptr<Problem> given_prefetch(Random& random, const GivenLookups& given,
                                        CheckedCache cache) {
  const CacheSpace space = given.space();
  std::vector<LinearId> ids = linear_ids(space, {given.batch, DType::int64, DType::int64});
  CacheConfig& config = cache.config;
  config.sentinel = space.sentinel();
  if (config.algorithm == CacheAlgorithm::lfu) {  // LFU has a count for every id.
    config.sentinel = std::min<LinearId>(config.sentinel, 1 << 20);
    for (LinearId& id : ids) id %= config.sentinel + 1;
  }
  const auto count = std::ssize(ids);
  config.sets = 1 + random.pick({count / 2 / config.ways(), std::min<std::int64_t>(count, 70'000)});
  return prefetch_problem(std::move(cache), {ids, {ids.begin() + count / 2, ids.end()}, ids});
}

std::unique_ptr<Problem> awkward_prefetch(Draw& draw) {
  using enum CacheAlgorithm;
  Random random(draw.seed, draw.round);
  CacheConfig config{
      .sets = std::array{1, 2, 3, 7, 8, 33, 70}[draw.round % 7],
      .sentinel = random.pick<std::int64_t>({40, 5000, 5000, (std::int64_t{1} << 32) - 2,
                                             (std::int64_t{1} << 32) - 1, kPast32Bits,
                                             std::int64_t{1} << 62}),
      .algorithm = draw.choose(
          "policy", std::array{lru, lfu, lru, lfu, direct_mapped}[(draw.seed + draw.round) % 5])};
  if (config.algorithm == lfu) config.sentinel = random.pick({0, 40, 5000, 5000, 100'000});
  if (config.algorithm == direct_mapped) config.sets *= random.pick({1, 13});
  config.sentinel = draw.at_most("max_rows", config.sentinel);
  const bool is_lru = config.algorithm == lru;
  int depth = draw.choose("prefetch_depth", is_lru ? random.pick({0, 1, 3}) : 0);
  auto passes = config.multipass;
  if (is_lru) passes = {random.pick({1, 1, 3}), random.pick({1, 100})};
  draw.choose(fields_of(passes));
  if (is_lru) config.multipass = passes;
  if (!is_lru) depth = 0;
  config.locking = depth > 0;
  if (draw.given) return given_prefetch(random, *draw.given, {config, depth});

  const std::int64_t lines = std::max<std::int64_t>(config.sets * config.ways(), kCacheWays);
  const std::int64_t distinct = lines * random.pick({1, 2, 10});
  std::vector<std::vector<LinearId>> batches(random.between(2, 8));
  for (auto& ids : batches) {
    const auto count =
        random.pick<std::int64_t>({0, 1, 33, 257, lines / 3, lines / 3, lines, 2 * lines});
    ids = any_ids(random, std::min<std::int64_t>(count, 1500), config.sentinel, distinct);
  }
  return prefetch_problem({config, depth}, std::move(batches));
}

Workload time_prefetch(CacheAlgorithm algorithm, Arena& arena, const WorkloadData& data) {
  arena.linearize();
  CacheConfig config{.sentinel = arena.space.sentinel(), .algorithm = algorithm};
  config.sets = cache_sets_for(config.sentinel, kUsualLoadFactor, config.ways());
  const std::shared_ptr directory = make_cache_directory(arena.stream, config);
  const View locations = arena.per_index<CacheLine>();
  return arena.workload(12 * data.lookups(), [=](Stream& stream, const TimedBatch& batch) {
    directory->prefetch(stream, batch.derived, batch.per_index(locations));
  });
}

}  // namespace

std::unique_ptr<Problem> prefetch_problem(CheckedCache cache,
                                          std::vector<std::vector<LinearId>> batches) {
  return exact_problem(PrefetchInputs{std::move(cache), std::move(batches)});
}

CheckedOperator prefetch_check() {
  std::vector<TimedOperator> workloads;
  for (const std::string_view name : kNames<CacheAlgorithm>) {
    const auto prepare = std::bind_front(time_prefetch, parse_name<CacheAlgorithm>(name, "policy"));
    workloads.push_back(timed(fmt::format("cache_prefetch/{}", name), prepare,
                              {.uniform_ids = true, .remembers_ids = true}));
  }
  return {{PrefetchInputs::op()},
          read_problem<ExactProblem<PrefetchInputs>, PrefetchInputs>,
          awkward_prefetch,
          workloads,
          kLocations};
}

}  // namespace embsim
