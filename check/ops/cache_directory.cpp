#include "check/ops/cache_directory.h"

#include <algorithm>
#include <set>

#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/registry.h"
#include "core/base/text.h"
#include "core/names.h"
#include "core/portable/element_math.h"
#include "core/staging.h"
#include "embsim/error.h"

namespace embsim {
namespace {

constexpr const char* kLocations = "lxu_cache_locations";

}  // namespace

CacheDirectory& CheckDirectories::on(Stream& stream) {
  std::unique_ptr<CacheDirectory>& directory = directories_[&stream];
  if (!directory) directory = make_cache_directory(stream, config_);
  return *directory;
}

PrefetchProblem::PrefetchProblem(std::shared_ptr<CheckDirectories> directories,
                                 std::vector<std::vector<LinearId>> batches)
    : directories_(std::move(directories)), batches_(std::move(batches)) {
  expect(run(oracle()));
}

CaseInputs PrefetchProblem::case_inputs() const {
  const CacheConfig& config = directories_->config();
  CaseInputs fields{{"policy", std::string(name_of(config.algorithm))},
                    {"cache_sets", config.sets},
                    {"total_cache_hash_size", config.sentinel}};
  if (config.locking)
    fields.emplace_back("prefetch_depth", std::int64_t{directories_->prefetch_depth()});
  if (config.multipass.num_passes > 1) {
    fields.emplace_back("num_passes", config.multipass.num_passes);
    fields.emplace_back("min_splitable_pass_size", config.multipass.min_splitable_pass_size);
  }
  for (std::size_t b = 0; b < batches_.size(); ++b) {
    fields.emplace_back(fmt::format("batches[{}]", b), HostArray(batches_[b]));
  }
  return fields;
}

Outputs PrefetchProblem::run(Stream& stream) const {
  CacheDirectory& directory = directories_->on(stream);
  std::int64_t total = 0;
  for (const auto& ids : batches_) total += std::ssize(ids);
  const OutputArray locations(stream, DType::int32, total);

  StagedArray staged(stream.backend());
  std::int64_t done = 0;
  for (std::size_t b = 0; b < batches_.size(); ++b) {
    const View<const LinearId> ids = staged.stage<LinearId>(stream, batches_[b]);
    if (directory.locked_batches() > directories_->prefetch_depth()) directory.release();
    try {
      directory.prefetch(stream, ids, locations.as<CacheLine>().subview(done, ids.size()));
    } catch (const Error& error) {
      throw error.within(fmt::format("batches[{}]", b));
    }
    done += ids.size();
  }

  const CacheCounters counters = directory.counters(stream);
  const auto uvm = counters.uvm.values();
  return {{kLocations, locations.to_host(stream)},
          {"uvm_cache_stats", HostArray(View(uvm.data(), std::ssize(uvm)))},
          {"lookup_stats",
           HostArray(std::vector{counters.lookups, counters.misses, counters.distinct_lookups,
                                 counters.distinct_misses})}};
}

std::vector<std::int64_t> PrefetchProblem::sets_of_ids() const {
  const SetHash set_of(directories_->config().sets);
  std::vector<std::int64_t> sets;
  for (const auto& ids : batches_) {
    for (const LinearId id : ids) sets.push_back(set_of(id));
  }
  return sets;
}

Parts PrefetchProblem::parts() const {
  const std::vector<std::int64_t> all = sets_of_ids();
  const std::set<std::int64_t> distinct(all.begin(), all.end());
  return {distinct.begin(), distinct.end()};
}

std::optional<std::int64_t> PrefetchProblem::part_of(const WrongValue& value) const {
  if (value.output != kLocations) return std::nullopt;
  return sets_of_ids()[value.position];
}

Slice PrefetchProblem::slice(const Parts& parts, const Outputs& outputs) const {
  const std::vector<std::int64_t> sets = sets_of_ids();
  std::vector<std::vector<LinearId>> batches;
  Parts positions;
  std::int64_t position = 0;
  for (const auto& ids : batches_) {
    batches.emplace_back();
    for (const LinearId id : ids) {
      if (std::binary_search(parts.begin(), parts.end(), sets[position])) {
        batches.back().push_back(id);
        positions.push_back(position);
      }
      ++position;
    }
  }
  const CacheConfig& config = directories_->config();
  Slice slice{std::make_unique<PrefetchProblem>(
      std::make_shared<CheckDirectories>(config, directories_->prefetch_depth()),
      std::move(batches))};
  // Shorter batches would be cut into other passes.
  if (outputs.contains(kLocations) && config.multipass.num_passes == 1) {
    slice.outputs[kLocations] = pick(outputs.at(kLocations), positions);
  }
  return slice;
}

std::string PrefetchProblem::place_in(const std::string& name, std::int64_t position) const {
  constexpr std::array<std::string_view, 4> kLookupStats{"lookups", "misses", "distinct lookups",
                                                         "distinct misses"};
  const std::string_view policy = name_of(directories_->config().algorithm);
  if (name == "uvm_cache_stats")
    return fmt::format("{}, {}", policy, UvmCacheStats::kNames[position]);
  if (name == "lookup_stats") return fmt::format("{}, {}", policy, kLookupStats[position]);

  std::size_t batch = 0;
  while (position >= std::ssize(batches_[batch])) position -= std::ssize(batches_[batch++]);
  return fmt::format("{}, {}location {} (id {})", policy,
                     batches_.size() > 1 ? fmt::format("batch {}, ", batch) : "", position,
                     batches_[batch][position]);
}

namespace {

std::unique_ptr<Problem> read_prefetch(const CaseSource& source) {
  const Value& inputs = source.inputs;
  CacheConfig config{.algorithm = inputs["policy"].as<CacheAlgorithm>()};
  read_fields(inputs, without(fields_of(config), {"locking", "wide_sets"}),
              {"batches", "prefetch_depth"});
  int depth = 0;
  inputs.read_key("prefetch_depth", depth, {0, CacheDirectory::kMaxLockedBatches - 1});
  config.locking = depth > 0;
  return std::make_unique<PrefetchProblem>(std::make_shared<CheckDirectories>(config, depth),
                                           read_integer_rows(inputs["batches"]));
}

std::unique_ptr<Problem> awkward_prefetch(std::uint64_t seed, int round) {
  using enum CacheAlgorithm;
  Random random(seed, round);
  CacheConfig config{
      .sets = std::array{1, 2, 3, 7, 8, 33, 70}[round % 7],
      .sentinel = random.pick<std::int64_t>({40, 5000, 5000, (std::int64_t{1} << 32) - 2,
                                             (std::int64_t{1} << 32) - 1, kPast32Bits,
                                             std::int64_t{1} << 62}),
      .algorithm = std::array{lru, lfu, lru, lfu, direct_mapped}[(seed + round) % 5]};
  if (config.algorithm == lfu) config.sentinel = random.pick({0, 40, 5000, 5000, 100'000});
  if (config.algorithm == direct_mapped) config.sets *= random.pick({1, 13});
  const int depth = config.algorithm == lru ? random.pick({0, 1, 3}) : 0;
  config.locking = depth > 0;
  if (config.algorithm == lru) config.multipass = {random.pick({1, 1, 3}), random.pick({1, 100})};
  const std::int64_t lines = std::max<std::int64_t>(config.sets * config.ways(), kCacheWays);
  const std::int64_t distinct = lines * random.pick({1, 2, 10});
  std::vector<std::vector<LinearId>> batches(random.between(2, 8));
  for (auto& ids : batches) {
    const auto count =
        random.pick<std::int64_t>({0, 1, 33, 257, lines / 3, lines / 3, lines, 2 * lines});
    ids = any_ids(random, std::min<std::int64_t>(count, 1500), config.sentinel, distinct);
  }
  return std::make_unique<PrefetchProblem>(std::make_shared<CheckDirectories>(config, depth),
                                           std::move(batches));
}

}  // namespace

CheckedOperator prefetch_check() {
  return {{"cache_prefetch"}, read_prefetch, awkward_prefetch, "lxu_cache_locations"};
}

}  // namespace embsim
