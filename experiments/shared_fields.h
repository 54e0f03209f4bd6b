#pragma once

// Options that several jobs have, with their defaults and checks.

#include "core/base/fields.h"
#include "runtime/sharding/sharding_plan.h"

namespace embsim {

inline constexpr auto kBackendNames =
    std::to_array<std::string_view>({"plain", "simd", "cuda", "emulated"});

inline Field backend_field(std::string& backend, std::string_view help) {
  return Field("backend", backend, help).among(kBackendNames);
}

inline Field backends_field(std::vector<std::string>& backends) {
  return Field("backend", backends, "the backends; by default all that can run here")
      .among(kBackendNames);
}

/// The backends in `names`, each once. With no names, it gives all that can run here, and notes of
/// each other one that it was not `done`, such as "checked".
std::vector<std::string> choose_backends(const std::vector<std::string>& names,
                                         std::string_view done, std::vector<std::string>& notes);

inline Field optimizer_field(std::optional<OptimizerType>& optimizer) {
  return {"optimizer", optimizer,
          "the optimizer whose state to count; by default the plan's, or exact_row_wise_adagrad"};
}

inline OptimizerType optimizer_of(std::optional<OptimizerType> given, const ShardingPlan& plan) {
  return given.value_or(plan.optimizer.value_or(OptimizerType::exact_row_wise_adagrad));
}

inline Field postprocs_field(std::vector<std::string>& postprocs) {
  return {"postproc", postprocs,
          "a chain from permute, truncate=N, hash, clamp, negatives=N, position_weights and "
          "deduplicate"};
}

inline Field accumulate_field(std::optional<int>& accumulate) {
  return {"accumulate", accumulate,
          "the batches whose dense gradients add up before each all-reduce and optimizer step; by "
          "default as in the schedule"};
}

inline Field admit_count_field(int& count) {
  return Field("admit_count", count, "the lookups of a row after which `admission=count` admits it")
      .within(1);
}

inline Fields cache_size_fields(std::vector<double>& load_factors,
                                std::vector<std::int64_t>& cache_rows) {
  return {
      Field("load_factor", load_factors, "cache sizes, as shares of the cached rows").positive(),
      Field("cache_rows", cache_rows, "cache sizes, as the rows of each cache on each rank")
          .within(1, 0x1p40L)};
}

/// Throws if the sizes are given in both ways.
inline void require_cache_sizes(const std::vector<double>& load_factors,
                                const std::vector<std::int64_t>& cache_rows) {
  if (!cache_rows.empty() && !load_factors.empty())
    throw Error("cache_rows", "gives the cache's size, and so does `load_factor`",
                "pass one of them");
}

/// A load factor means little if its table's height is only what the ids have shown.
inline void warn_of_inferred_heights(const ShardingPlan& plan, bool only_cached,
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
      fmt::format("a load factor is a share of a table's height, and heights were inferred from "
                  "the ids ({}); if your model's tables differ, import with `rows` or `tables`",
                  joined(names)));
}

}  // namespace embsim
