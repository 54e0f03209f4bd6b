#include "experiments/plan/answer.h"

#include <algorithm>
#include <array>

#include "core/base/text.h"
#include "experiments/torchrec_snippet.h"
#include "runtime/sharding/torchrec_plan.h"
#include "runtime/tables/kv/tiers.h"

namespace embsim {
namespace {

TablePlan describe_table(const ShardingPlan& plan, int t, OptimizerType optimizer,
                         const Survey& survey) {
  const ShardedTable& table = plan.tables[t];
  double bytes = 0;
  for (const Shard& shard : plan.shards_of(t))
    bytes += hbm_bytes(plan, {shard.rank, {shard}}, optimizer);
  const Shard first = plan.shards_of(t).front();
  TablePlan result{table.spec.name, table.sharding, table.ranks, first.dim, table.spec.placement};
  result.cache_load_factor =
      result.placement == Placement::device ? 1 : plan.load_factor_of({first.rank, {first}});
  result.bytes = whole_bytes(bytes);
  result.pooling_factors = survey.pooling_factors(t);
  result.rows = table.spec.rows;
  result.dim = table.spec.dim;
  result.row_sizes = table.row_sizes;
  if (std::ranges::count(table.column_sizes, first.dim) < std::ssize(table.column_sizes))
    result.column_sizes = table.column_sizes;
  result.compute_kernel = compute_kernel_of(table);
  result.max_l1_cache_size = table.max_l1_cache_size;
  if (store_of(table) != Store::resident) result.store = store_of(table);
  result.l2_cache_size = table.l2_cache_size;
  return result;
}

/// Counts the cache of each key-value TBE once, for its first table.
void count_shared_caches(const ShardingPlan& plan, std::vector<TablePlan>& tables) {
  const auto has_store = [&](std::size_t t) { return tables[t].store.has_value(); };
  std::vector<double> bytes(tables.size());
  for (const Tbe& tbe : plan.tbes()) {
    const int first = tbe.shards.front().table;
    if (!has_store(first)) continue;
    bytes[first] += hbm_bytes(plan, tbe, *plan.optimizer);
    for (const Shard& shard : tbe.shards) {
      if (shard.table != first) tables[shard.table].shares_with = tables[first].name;
    }
  }
  for (std::size_t t = 0; t < tables.size(); ++t) {
    if (has_store(t)) tables[t].bytes = whole_bytes(bytes[t]);
  }
}

/// The stage with the most time on the critical path, other than the dense model's.
std::string bound_of(const StepTime& step) {
  const auto exposed_us = [](const StageTime& stage) {
    constexpr auto kDense =
        std::to_array<std::string_view>({"zero_grad", "forward", "backward", "optimizer"});
    return std::ranges::count(kDense, stage.stage) > 0 ? -1 : stage.exposed_us;
  };
  return std::ranges::max(step.stages, {}, exposed_us).stage;
}

}  // namespace

std::int64_t whole_bytes(double bytes) {
  return static_cast<std::int64_t>(std::min(bytes, 0x1p62));
}

void add_remarks(const ShardingPlan& given, const ShardingPlan& answer, PlanResult& result) {
  result.notes = result.simulation.notes;
  std::ranges::copy(result.simulation.warnings, std::back_inserter(result.warnings));
  const auto is_settled = [](const ShardedTable& table) {
    return table.load_factor ||
           (table.spec.placement != Placement::cached && table.sharding != Sharding::data_parallel);
  };
  if (std::ranges::any_of(given.tables, is_settled))
    result.warnings.insert(
        result.warnings.begin(),
        "placements and load factors that the tables already have are chosen anew");
  for (const Hazard& hazard : result.simulation.results.front().hazards) {
    if (!hazard.intended) result.warnings.push_back("the schedule has a hazard: " + hazard.text);
  }
  for (const ShardedTable& table : answer.tables) {
    if (const std::string_view objection = torchrec_objection(answer, table); !objection.empty())
      result.warnings.push_back(fmt::format("table {} {}", in_quotes(table.spec.name), objection));
  }
  const auto has = [&](auto is_such) {
    return std::ranges::any_of(answer.tables, is_such, &ShardedTable::sharding);
  };
  if (has([](Sharding type) { return type == Sharding::data_parallel; }))
    result.notes.emplace_back(
        "TorchRec trains data-parallel tables with the dense model's optimizer");
  if (std::ranges::any_of(answer.tables, uses_ssd, store_of))
    result.notes.emplace_back(
        "give TorchRec the SSD's folder as ssd_storage_directory in fused_params, or it uses a "
        "temporary one");
  if (std::ranges::any_of(answer.tables, [](const ShardedTable& table) {
        return table.sharding == Sharding::column_wise && table.ranks.size() == 1;
      }))
    result.notes.emplace_back(
        "a column-wise table on one rank is whole, and shares the other column-wise tables' "
        "kernels and collectives");
  const auto [first, second] = state_widths(*answer.optimizer, kMaxDim);
  if (has(splits_columns) && (first == 1 || second == 1))
    result.notes.emplace_back(
        "TorchRec keeps row-wise optimizer state for each slice of a column-wise table, which "
        "changes its updates a little");
}

void describe_answer(const ShardingPlan& answer, const Survey& survey, const KeptRows& kept,
                     PlanResult& result) {
  const OptimizerType optimizer = *answer.optimizer;
  result.bytes = result.trials[result.chosen].bytes;
  const MemoryUse use = memory_of(answer, optimizer, kept);
  result.dram_bytes = whole_bytes(std::ranges::max(use.dram_bytes));
  result.ssd_bytes = whole_bytes(std::ranges::max(use.ssd_bytes));
  result.step_us = result.trials[result.chosen].step_us;
  result.bound = bound_of(result.simulation.results.front());
  result.ranks = answer.ranks;
  result.ranks_per_host = answer.ranks_per_host;
  result.comm_dtype = {answer.comm.forward, answer.comm.backward};
  result.optimizer = optimizer;
  result.one_tbe_per_table = answer.grouping == ShardingPlan::Grouping::one_per_table;
  result.prefetch_pipeline = answer.prefetch_pipeline;
  for (int t = 0; t < std::ssize(answer.tables); ++t)
    result.tables.push_back(describe_table(answer, t, optimizer, survey));
  count_shared_caches(answer, result.tables);
  result.fused_params = torchrec_snippet(answer, result.tables);
}

}  // namespace embsim
