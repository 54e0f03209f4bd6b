#include "sim/zch/spread.h"

#include "runtime/tables/owned_table.h"
#include "sim/planner/memory_model.h"

namespace embsim {
namespace {

std::int64_t row_bytes_of(TableSpec spec, int dim, OptimizerType optimizer) {
  spec.dim = dim;
  return OwnedTable::row_bytes(spec, optimizer) + stored_bytes(spec, dim) -
         std::int64_t{dim} * size_of(spec.dtype);
}

}  // namespace

Spread::Spread(const ShardedTable& table, OptimizerType optimizer)
    : row_bytes_(row_bytes_of(table.spec, table.spec.dim, optimizer)) {
  const auto count = static_cast<int>(table.ranks.size());
  const int planned_blocks = table.row_blocks();
  const bool is_replicated = table.sharding == Sharding::data_parallel;
  for (int index = 0; index < count; ++index) {
    const int block = index % planned_blocks;
    if (block == 0) blocks_ = 0;
    if (!table.row_sizes.empty() && table.row_sizes[block] == 0) continue;
    const int dim = table.column_sizes.empty() ? table.spec.dim / table.column_slices()
                                               : table.column_sizes[index / planned_blocks];
    holders_.push_back({table.ranks[index], blocks_++, row_bytes_of(table.spec, dim, optimizer),
                        is_replicated ? Part{index, count} : Part{}});
  }
}

ZchCounts Spread::add_to_ranks(const SchemeConfig& config, const std::vector<ZchCounts>& blocks,
                               std::vector<ZchCounts>& ranks) const {
  ZchCounts table;
  for (const ZchCounts& block : blocks) table += block;
  table.bytes = 0;
  for (const auto& [rank, block, row_bytes, samples] : holders_) {
    ZchCounts own = blocks[block];
    own.bytes -= own.bytes / config.slot_bytes() * (row_bytes_ - row_bytes);
    for (std::int64_t* served : {&own.lookups, &own.collisions, &own.lost_lookups})
      *served = EvenSplit{*served, samples.count}.size(samples.index);
    ranks[rank] += own;
    table.bytes += own.bytes;
  }
  return table;
}

}  // namespace embsim
