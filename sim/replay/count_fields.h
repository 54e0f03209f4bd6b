#pragma once

#include <array>
#include <span>
#include <string_view>
#include <utility>

#include "embsim/cache_counts.h"

namespace embsim {

/// Every count, under its name in JSON and CSV.
inline constexpr auto kCountFields =
    std::to_array<std::pair<std::string_view, std::int64_t CacheCounts::*>>({
        {"lookups", &CacheCounts::lookups},
        {"misses", &CacheCounts::misses},
        {"distinct_lookups", &CacheCounts::distinct_lookups},
        {"distinct_misses", &CacheCounts::distinct_misses},
        {"cold_misses", &CacheCounts::cold_misses},
        {"capacity_misses", &CacheCounts::capacity_misses},
        {"conflict_misses", &CacheCounts::conflict_misses},
        {"locked_misses", &CacheCounts::locked_misses},
        {"rows_fetched", &CacheCounts::rows_fetched},
        {"rows_written_back", &CacheCounts::rows_written_back},
        {"uncached_lookups", &CacheCounts::uncached_lookups},
        {"bytes_to_gpu", &CacheCounts::bytes_to_gpu},
        {"bytes_to_host", &CacheCounts::bytes_to_host},
        {"samples", &CacheCounts::samples},
        {"samples_all_hit", &CacheCounts::samples_all_hit},
    });

/// Those that a result has.
inline auto count_fields(const CacheResult& result) {
  return std::span(kCountFields).first(result.explained ? kCountFields.size() : 4);
}

static_assert(sizeof(CacheCounts) == kCountFields.size() * sizeof(std::int64_t));

}  // namespace embsim
