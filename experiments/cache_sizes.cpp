#include "experiments/cache_sizes.h"

#include "core/base/text.h"
#include "embsim/cache.h"
#include "embsim/error.h"

namespace embsim {

void require_cache_sizes(const std::vector<double>& load_factors,
                         const std::vector<std::int64_t>& cache_rows) {
  constexpr std::int64_t kMostRows = std::int64_t{1} << 40;
  if (!cache_rows.empty() && !load_factors.empty()) {
    throw Error("--cache-rows", "gives the cache's size, and so does --load-factor",
                "pass one of them");
  }
  for (const std::int64_t rows : cache_rows) {
    if (rows >= 1 && rows <= kMostRows) continue;
    throw Error("--cache-rows", fmt::format("{} is not positive, or is above 2^40", rows),
                "give 1 or more");
  }
  for (const double factor : load_factors) cache_sets_for(1, factor);
}

void warn_of_inferred_heights(const ShardingPlan& plan, bool only_cached,
                              std::vector<std::string>& warnings) {
  constexpr std::size_t kShown = 4;
  std::vector<std::string> names;
  for (const ShardedTable& table : plan.tables) {
    if (!table.spec.rows_inferred || (only_cached && table.spec.placement != Placement::cached))
      continue;
    if (names.size() <= kShown)
      names.push_back(names.size() < kShown ? in_quotes(table.spec.name) : "...");
  }
  if (names.empty()) return;
  warnings.push_back(
      fmt::format("load factors rest on heights inferred from the ids ({}); if the model's tables "
                  "differ, import with --rows or --tables",
                  joined(names)));
}

}  // namespace embsim
