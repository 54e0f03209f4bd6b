#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/sharding/sharding_plan.h"

// What the jobs that size caches have in common.

namespace embsim {

Fields cache_size_fields(std::vector<double>& load_factors, std::vector<std::int64_t>& cache_rows);

/// Throws if the sizes are given in both ways.
void require_cache_sizes(const std::vector<double>& load_factors,
                         const std::vector<std::int64_t>& cache_rows);

inline OptimizerType optimizer_of(std::optional<OptimizerType> given, const ShardingPlan& plan) {
  return given.value_or(plan.optimizer.value_or(OptimizerType::exact_row_wise_adagrad));
}

/// A load factor means little if its table's height is only what the ids have shown.
void warn_of_inferred_heights(const ShardingPlan& plan, bool only_cached,
                              std::vector<std::string>& warnings);

}  // namespace embsim
