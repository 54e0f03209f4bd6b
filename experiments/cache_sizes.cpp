#include "experiments/cache_sizes.h"

#include "core/base/fields.h"
#include "core/base/text.h"
#include "embsim/error.h"

namespace embsim {

Fields cache_size_fields(std::vector<double>& load_factors, std::vector<std::int64_t>& cache_rows) {
  return {
      Field("load_factor", load_factors, "cache sizes, as shares of the cached rows").positive(),
      Field("cache_rows", cache_rows, "cache sizes, in rows").within(1, 0x1p40L)};
}

void require_cache_sizes(const std::vector<double>& load_factors,
                         const std::vector<std::int64_t>& cache_rows) {
  if (!cache_rows.empty() && !load_factors.empty())
    throw Error("cache_rows", "gives the cache's size, and so does `load_factor`",
                "pass one of them");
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
                  "differ, import with `rows` or `tables`",
                  joined(names)));
}

}  // namespace embsim
