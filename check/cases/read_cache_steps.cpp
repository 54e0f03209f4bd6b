#include "check/cases/case_readers.h"
#include "check/ops/bounds_check.h"
#include "check/ops/cache_directory.h"
#include "check/ops/linearize.h"
#include "check/ops/unique.h"
#include "core/ops/preconditions.h"

namespace embsim {

std::unique_ptr<Problem> read_bounds(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"rows_per_table", "indices", "offsets", "bounds_check_mode", "B_offsets"});
  const std::vector<std::int64_t> rows = inputs["rows_per_table"].integers(1).integers();
  if (rows.empty()) throw inputs["rows_per_table"].error("is empty");

  return std::make_unique<BoundsProblem>(rows, read_batch_with_b_offsets(inputs, std::ssize(rows)),
                                         inputs["bounds_check_mode"].as<BoundsCheckMode>());
}

std::unique_ptr<Problem> read_linearize(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys(
      {"cache_hash_size_cumsum", "indices", "offsets", "B_offsets", "indices_base_offset"});
  const CacheSpace space(inputs["cache_hash_size_cumsum"].integers(1).integers());
  const auto base = inputs.find("indices_base_offset");
  return std::make_unique<LinearizeProblem>(
      space, read_batch_with_b_offsets(inputs, space.features()), base ? base->integer() : 0);
}

std::unique_ptr<Problem> read_row_idx(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"cache_hash_size_cumsum", "update_table_indices", "update_row_indices"});
  return std::make_unique<RowIdxProblem>(
      CacheSpace(inputs["cache_hash_size_cumsum"].integers(1).integers()),
      inputs["update_table_indices"].integers(1), inputs["update_row_indices"].integers(1));
}

std::unique_ptr<Problem> read_unique(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"linear_indices", "max_indices"});
  return std::make_unique<UniqueProblem>(inputs["linear_indices"].integers(1).integers(),
                                         inputs["max_indices"].integer());
}

std::unique_ptr<Problem> read_prefetch(const CaseValue& inputs, const Kernels& /*kernels*/) {
  inputs.allow_keys({"policy", "cache_sets", "total_cache_hash_size", "batches", "prefetch_depth",
                     "num_passes", "min_splitable_pass_size"});
  CacheConfig config{inputs["cache_sets"].integer(), inputs["total_cache_hash_size"].integer(),
                     inputs["policy"].as<CacheAlgorithm>()};
  std::int64_t depth = 0;
  inputs.optional("prefetch_depth", depth);
  inputs.optional("num_passes", config.multipass.num_passes);
  inputs.optional("min_splitable_pass_size", config.multipass.min_splitable_pass_size);
  require_prefetch_depth(depth, "inputs.prefetch_depth");
  config.locking = depth > 0;
  return std::make_unique<PrefetchProblem>(
      std::make_shared<CheckDirectories>(config, static_cast<int>(depth)),
      inputs["batches"].integer_rows());
}

}  // namespace embsim
