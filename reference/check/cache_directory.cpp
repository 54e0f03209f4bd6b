#include "reference/check/cache_directory.h"

#include "core/names.h"
#include "core/staging.h"
#include "core/text.h"
#include "embsim/error.h"

namespace embsim {

CacheDirectory& CheckDirectories::on(Stream& stream) {
  std::unique_ptr<CacheDirectory>& directory = directories_[&stream];
  if (!directory) directory = make_cache_directory(stream, geometry_);
  return *directory;
}

PrefetchProblem::PrefetchProblem(std::shared_ptr<CheckDirectories> directories,
                                 std::vector<std::vector<LinearId>> batches)
    : directories_(std::move(directories)), batches_(std::move(batches)) {
  expect(run(oracle()));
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
    try {
      directory.prefetch(stream, ids, locations.as<CacheLine>().subview(done, ids.size()));
    } catch (const Error& error) {
      throw error.within(formatted("batches[{}]", b));
    }
    done += ids.size();
  }

  const CacheCounters counters = directory.counters(stream);
  const auto uvm = counters.uvm.values();
  return {{"lxu_cache_locations", locations.to_host(stream)},
          {"uvm_cache_stats", HostArray(View(uvm.data(), std::ssize(uvm)))},
          {"lookup_stats",
           HostArray(std::vector{counters.lookups, counters.misses, counters.distinct_lookups,
                                 counters.distinct_misses})}};
}

std::string PrefetchProblem::place_of(const std::string& name, std::int64_t position) const {
  constexpr std::array<std::string_view, 4> kLookupStats{"lookups", "misses", "distinct lookups",
                                                         "distinct misses"};
  const std::string_view policy = name_of(directories_->geometry().algorithm);
  if (name == "uvm_cache_stats")
    return formatted("{}, {}", policy, UvmCacheStats::kNames[position]);
  if (name == "lookup_stats") return formatted("{}, {}", policy, kLookupStats[position]);

  std::size_t batch = 0;
  while (position >= std::ssize(batches_[batch])) position -= std::ssize(batches_[batch++]);
  return formatted("{}, {}location {} (id {})", policy,
                   batches_.size() > 1 ? formatted("batch {}, ", batch) : "", position,
                   batches_[batch][position]);
}

}  // namespace embsim
