#include "sim/zch/spread.h"

#include "runtime/tables/kv/tiers.h"
#include "sim/planner/memory_model.h"

namespace embsim {

std::int64_t Spread::row_bytes(Module module, int dim) const {
  const StateWidths state = state_widths(optimizer_, dim);
  const int weights = stored_bytes(spec_, dim);
  if (module == Module::kv) return key_value_row_bytes(weights, spec_.dtype, state);
  return weights + (state.momentum1 + state.momentum2) * size_of(DType::fp32);
}

Spread::Spread(const ShardedTable& table, OptimizerType optimizer)
    : spec_(table.spec), optimizer_(optimizer) {
  const auto count = static_cast<int>(table.ranks.size());
  const int planned_blocks = table.row_blocks();
  const bool is_replicated = table.sharding == Sharding::data_parallel;
  for (int index = 0; index < count; ++index) {
    const int block = index % planned_blocks;
    if (block == 0) blocks_ = 0;
    if (!table.row_sizes.empty() && table.row_sizes[block] == 0) continue;
    const int dim = table.column_sizes.empty() ? table.spec.dim / table.column_slices()
                                               : table.column_sizes[index / planned_blocks];
    holders_.push_back(
        {table.ranks[index], blocks_++, dim, is_replicated ? Part{index, count} : Part{}});
  }
}

ZchCounts Spread::add_to_ranks(const SchemeConfig& config, const std::vector<ZchCounts>& blocks,
                               std::vector<ZchCounts>& ranks) const {
  ZchCounts table;
  for (const ZchCounts& block : blocks) table += block;
  table.bytes = 0;
  for (const auto& [rank, block, dim, samples] : holders_) {
    ZchCounts own = blocks[block];
    own.bytes = own.bytes / config.slot_bytes() * config.slot_bytes(row_bytes(config.module, dim));
    for (std::int64_t* served : {&own.lookups, &own.collisions, &own.lost_lookups, &own.refused})
      *served = EvenSplit{*served, samples.count}.size(samples.index);
    ranks[rank] += own;
    table.bytes += own.bytes;
  }
  return table;
}

}  // namespace embsim
