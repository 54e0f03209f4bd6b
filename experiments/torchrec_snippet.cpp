#include "experiments/torchrec_snippet.h"

#include <array>
#include <nlohmann/json.hpp>

#include "core/base/text.h"

namespace embsim {
namespace {

/// TorchRec's names, by `Sharding`.
constexpr std::array kShardingTypes{"table_wise", "row_wise", "column_wise"};

/// A JSON string is a Python one.
std::string as_python(const std::string& text) { return nlohmann::json(text).dump(); }

/// A table's entry in `constraints`.
std::string constraint(const TablePlan& table, bool prefetch_pipeline) {
  std::string arguments =
      fmt::format(R"(sharding_types=["{}"], compute_kernels=["{}"], pooling_factors=[{:.6}])",
                  kShardingTypes[static_cast<int>(table.sharding)], table.compute_kernel,
                  fmt::join(table.pooling_factors, ", "));
  if (table.sharding == Sharding::column_wise)
    arguments += fmt::format(", min_partition={}", table.shard_dim);
  if (table.placement == Placement::cached) {
    arguments +=
        fmt::format(", cache_params=CacheParams(load_factor={}{})", table.cache_load_factor,
                    prefetch_pipeline ? ", prefetch_pipeline=True" : "");
  }
  if (table.max_l1_cache_size)
    arguments += fmt::format(", key_value_params=KeyValueParams(max_l1_cache_size={})",
                             *table.max_l1_cache_size);
  return fmt::format("    {}: ParameterConstraints({}),\n", as_python(table.name), arguments);
}

/// A table's entry in `per_param_sharding`.
std::string sharding_entry(const TablePlan& table) {
  const std::string ranks = joined(table.ranks);
  const std::string where = table.sharding == Sharding::table_wise ? fmt::format("rank={}, ", ranks)
                            : table.sharding == Sharding::column_wise
                                ? fmt::format("ranks=[{}], ", ranks)
                                : "";
  return fmt::format("    {}: sharding_plan.{}({}compute_kernel=\"{}\"),\n", as_python(table.name),
                     kShardingTypes[static_cast<int>(table.sharding)], where, table.compute_kernel);
}

}  // namespace

std::string torchrec_snippet(const ShardingPlan& plan, const std::vector<TablePlan>& tables) {
  std::vector<std::string> params;
  const std::vector<Tbe> tbes = plan.tbes();
  if (plan.grouping == ShardingPlan::Grouping::one_per_table) {
    params.emplace_back(R"("use_one_tbe_per_table": True)");
  } else if (tbes.size() == 1 && plan.load_factor_of(tbes.front()) > 0) {
    params.push_back(
        fmt::format(R"("cache_load_factor": {:.6g})", plan.load_factor_of(tbes.front())));
  }
  if (plan.prefetch_pipeline) params.emplace_back(R"("prefetch_pipeline": True)");

  std::string text = fmt::format(
      "from torchrec.distributed.planner import ParameterConstraints\n"
      "from torchrec.distributed.types import CacheParams, KeyValueParams\n\n"
      "fused_params = {{{}}}\nconstraints = {{\n",
      joined(params));
  for (const TablePlan& table : tables) text += constraint(table, plan.prefetch_pipeline);
  if (plan.ranks == 1) return text + "}\n";
  text += "}\nper_param_sharding = {\n";
  for (const TablePlan& table : tables) text += sharding_entry(table);
  return "from torchrec.distributed import sharding_plan\n" + text + "}\n";
}

}  // namespace embsim
