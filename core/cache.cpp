#include "embsim/cache.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/element_math.h"
#include "core/operator_table.h"
#include "core/preconditions.h"
#include "core/text.h"

namespace embsim {
namespace {

/// As in FBGEMM, a line's number must fit in an int32.
constexpr std::int64_t kMaxLines = std::numeric_limits<CacheLine>::max();
/// Far more counts than any memory holds, and few enough that their bytes can be counted.
constexpr std::int64_t kMaxLfuIds = std::int64_t{1} << 40;

void require_owner(const Stream& stream, const Backend& owner) {
  if (&stream.backend() == &owner) return;
  throw Error("stream",
              formatted("belongs to the {} backend, but the directory to {}",
                        stream.backend().name(), owner.name()),
              "use a stream of the backend that made the directory");
}

}  // namespace

std::int64_t cache_sets_for(std::int64_t cached_rows, double load_factor, int ways) {
  if (!(load_factor > 0 && load_factor <= 1)) {
    throw Error("load factor", formatted("{} is outside (0, 1]", load_factor),
                "give the share of rows that the cache holds, such as 0.2");
  }
  if (ways < 1) throw Error("ways", formatted("{} is not positive", ways), "FBGEMM has 32 or 1");
  const double lines = std::floor(static_cast<double>(cached_rows) * load_factor);
  return std::max<std::int64_t>(1, static_cast<std::int64_t>(std::ceil(lines / ways)));
}

void CacheDirectory::prefetch(Stream& stream, View<const LinearId> ids, View<CacheLine> locations) {
  require_owner(stream, backend_);
  require_countable(ids.size());
  require_view(stream, ids, "ids");
  if (!locations.empty()) require_view(stream, locations, ids.size(), "locations");
  // Only the order of stamps matters, so an empty batch need not even advance the clock.
  if (!ids.empty()) do_prefetch(stream, ids, locations);
}

CacheCounters CacheDirectory::counters(Stream& stream) const {
  require_owner(stream, backend_);
  CacheCounters counters = do_counters(stream);
  const UvmCacheStats all = counters.uvm;
  counters.distinct_misses = all.num_unique_misses;
  if (geometry_.algorithm == CacheAlgorithm::lfu) {
    counters.uvm = {.num_conflict_misses = all.num_conflict_misses};
  } else if (geometry_.algorithm == CacheAlgorithm::direct_mapped) {
    counters.uvm.num_unique_indices = counters.uvm.num_unique_misses = 0;
    counters.uvm.num_conflict_unique_misses =
        all.num_unique_misses - all.num_conflict_unique_misses;
  }
  return counters;
}

std::unique_ptr<CacheDirectory> make_cache_directory(Stream& stream,
                                                     const CacheGeometry& geometry) {
  const bool lfu = geometry.algorithm == CacheAlgorithm::lfu;
  const auto make =
      lfu ? implementation(stream, &OperatorTable::make_lfu_directory, "lfu_directory")
      : geometry.ways() == 1
          ? implementation(stream, &OperatorTable::make_direct_directory, "direct_directory")
          : implementation(stream, &OperatorTable::make_lru_directory, "lru_directory");
  const std::int64_t most_sets = kMaxLines / geometry.ways();
  if (geometry.sets < 1 || geometry.sets > most_sets) {
    throw Error("cache_sets", formatted("a cache cannot have {}", counted(geometry.sets, "set")),
                formatted("it needs from 1 to {} sets of {}: choose a smaller cache, or "
                          "shorter tables if a load factor gave the size",
                          with_commas(most_sets), counted(geometry.ways(), "row")));
  }
  if (!in_range(geometry.sentinel, std::numeric_limits<LinearId>::max())) {
    throw Error("total_cache_hash_size", formatted("{} is out of range", geometry.sentinel),
                "give the number of cached rows, below 2^63 - 1");
  }
  if (lfu && geometry.sentinel > kMaxLfuIds) {
    throw Error(
        "total_cache_hash_size",
        formatted("LFU cannot keep a count for each of {}", counted(geometry.sentinel, "row")),
        "import with --ids dense, or with --rows to fold the ids");
  }
  return make(stream, geometry);
}

}  // namespace embsim
