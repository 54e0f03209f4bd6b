#include "embsim/cache.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/text.h"
#include "core/names.h"
#include "core/ops/operator_table.h"
#include "core/ops/preconditions.h"
#include "core/portable/element_math.h"

namespace embsim {
namespace {

/// As in FBGEMM, a line's number must fit in an int32.
constexpr std::int64_t kMaxLines = std::numeric_limits<CacheLine>::max();
/// Far more counts than any memory holds, and few enough that their bytes can be counted.
constexpr std::int64_t kMaxLfuIds = std::int64_t{1} << 40;

void require_pipelining(const CacheConfig& config) {
  const auto [passes, least] = config.multipass;
  if (passes < 1 || least < 1) {
    throw Error(passes < 1 ? "num_passes" : "min_splitable_pass_size",
                fmt::format("{} is not positive", passes < 1 ? passes : least), "give 1 or more");
  }
  if (config.algorithm == CacheAlgorithm::lru || (!config.locking && passes == 1)) return;
  throw Error(std::string(name_of(config.algorithm)),
              config.locking ? "has no line locking, so it cannot prefetch ahead"
                             : "has no multipass prefetch",
              "choose fbgemm-lru");
}

}  // namespace

std::int64_t Multipass::pass_length(std::int64_t ids) const {
  return ids <= num_passes ? ids
                           : std::clamp(min_splitable_pass_size, ceil_div(ids, num_passes), ids);
}

std::int64_t cache_sets_for(std::int64_t cached_rows, double load_factor, int ways) {
  if (!(load_factor > 0 && std::isfinite(load_factor))) {
    throw Error("load factor", fmt::format("{} is not a positive number", load_factor),
                "give the share of rows that the cache holds, such as 0.2");
  }
  if (ways < 1)
    throw Error("ways", fmt::format("{} is not positive", ways), "FBGEMM has 32, 64 or 1");
  const double lines = std::floor(std::min(static_cast<double>(cached_rows) * load_factor, 0x1p62));
  return std::max<std::int64_t>(1, static_cast<std::int64_t>(std::ceil(lines / ways)));
}

void CacheDirectory::prefetch(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations,
                              View<Insertion> insertions) {
  require_owner(stream, backend_, "directory");
  require_countable(ids.size());
  require_view(stream, ids, "ids");
  if (!locations.empty()) require_view(stream, locations, ids.size(), "locations");
  if (!insertions.empty()) {
    require_rows_allowed(config_.algorithm, "insertions");
    require_view(stream, insertions, ids.size(), "insertions");
    stream.fill(insertions, 0xff);
  }
  if (locked_batches() == kMaxLockedBatches) {
    throw Error("prefetch", fmt::format("{} batches already hold locks", kMaxLockedBatches),
                "release each batch once it has been used");
  }

  const std::int64_t released = released_;
  ++clock_;
  if (!config_.locking) released_ = clock_;
  if (ids.empty()) return do_skip_batch(stream);
  const std::int64_t length = config_.multipass.pass_length(ids.size());
  for (std::int64_t first = 0; first < ids.size(); first += length) {
    const auto part = [&](auto all) {
      return all.empty() ? all : all.subview(first, std::min(length, all.size() - first));
    };
    try {
      do_prefetch(stream, {part(ids), part(locations), part(insertions), clock_, released});
    } catch (const Error&) {
      // A GPU that could not queue the batch, as in a capture that fails, has not taken it.
      if (first == 0 && stream.backend().memory() != Memory::host) {
        --clock_;
        released_ = released;
      }
      throw;
    }
  }
}

void CacheDirectory::locate(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations) {
  require_owner(stream, backend_, "directory");
  require_view(stream, ids, "ids");
  require_view(stream, locations, ids.size(), "locations");
  if (!ids.empty()) do_locate(stream, ids, locations);
}

void CacheDirectory::release() {
  if (locked_batches() == 0) {
    throw Error("release", "no batch holds locks", "release once for each prefetch with locking");
  }
  ++released_;
}

CacheCounters CacheDirectory::counters(Stream& stream) const {
  require_owner(stream, backend_, "directory");
  CacheCounters counters = do_counters(stream);
  const UvmCacheStats all = counters.uvm;
  counters.distinct_misses = all.num_unique_misses;
  if (config_.algorithm == CacheAlgorithm::lfu) {
    counters.uvm = {.num_conflict_misses = all.num_conflict_misses};
  } else if (config_.algorithm == CacheAlgorithm::direct_mapped) {
    counters.uvm.num_unique_indices = counters.uvm.num_unique_misses = 0;
    counters.uvm.num_conflict_unique_misses =
        all.num_unique_misses - all.num_conflict_unique_misses;
  }
  return counters;
}

std::unique_ptr<CacheDirectory> make_cache_directory(Stream& stream, const CacheConfig& config) {
  const bool lfu = config.algorithm == CacheAlgorithm::lfu;
  const auto make =
      lfu ? implementation(stream, &OperatorTable::make_lfu_directory, "lfu_directory")
      : config.ways() == 1
          ? implementation(stream, &OperatorTable::make_direct_directory, "direct_directory")
          : implementation(stream, &OperatorTable::make_lru_directory, "lru_directory");
  const std::int64_t most_sets = kMaxLines / config.ways();
  if (config.sets < 1 || config.sets > most_sets) {
    throw Error("cache_sets", fmt::format("a cache cannot have {}", pluralize(config.sets, "set")),
                fmt::format("it needs from 1 to {} sets of {}: choose a smaller cache, or "
                            "shorter tables if a load factor gave the size",
                            with_commas(most_sets), pluralize(config.ways(), "row")));
  }
  if (!in_range(config.sentinel, std::numeric_limits<LinearId>::max())) {
    throw Error("total_cache_hash_size", fmt::format("{} is out of range", config.sentinel),
                "give the number of cached rows, below 2^63 - 1");
  }
  const bool on_gpu = stream.backend().memory() != Memory::host;
  if (on_gpu && config.ways() > kCacheWays) {
    throw Error(std::string(stream.backend().name()),
                "has warps of 32 lanes, so its sets cannot have 64 ways",
                "choose the simd backend");
  }
  if (on_gpu && config.sparse)
    throw Error(std::string(stream.backend().name()), "has no sparse cache",
                "choose the simd backend");
  if (on_gpu && lfu && config.sentinel > kMaxLfuIds) {
    throw Error(
        "total_cache_hash_size",
        fmt::format("LFU cannot keep a count for each of {}", pluralize(config.sentinel, "row")),
        "choose the simd backend, or import with `ids=dense`");
  }
  require_pipelining(config);
  return make(stream, config);
}

}  // namespace embsim
