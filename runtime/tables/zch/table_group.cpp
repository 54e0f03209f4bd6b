#include "runtime/tables/zch/table_group.h"

#include <algorithm>

#include "core/ops/operator_table.h"

namespace embsim {

TableGroup::TableGroup(Stream& stream, const DenseTables& dense,
                       std::span<const std::unique_ptr<CollisionMap>> maps, Module kind)
    : dense_(dense), places_(maps.size(), -1) {
  std::vector<MappedRows> rows;
  std::vector<LinearId> first_ids;
  for (int t = 0; t < std::ssize(maps); ++t) {
    const TableSpec& spec = dense.specs[t];
    if (spec.module != kind) continue;
    places_[t] = static_cast<int>(maps_.size());
    maps_.push_back(maps[t].get());
    heights_.push_back(maps[t]->rows());
    rows.push_back({dense.trained[t], state_widths(dense.optimizer.type, spec.dim),
                    dense.owned[t].seed(), OwnedTable::init_range(spec)});
    first_ids.push_back(spec.placement == Placement::cached ? dense.first_ids[t] : -1);
  }
  rows_.assign(stream, rows);
  if (std::ranges::max(first_ids) < 0) return;
  first_ids.push_back(dense.space.sentinel());
  space_.emplace(std::move(first_ids));
}

void TableGroup::learn(Stream& stream, const MapBatch& batch, std::int64_t now,
                       ReassignmentList& reassigned) {
  CollisionMap::learn_together(stream, maps_, {batch.ids, own_runs(batch.runs)}, now, reassigned);
}

void TableGroup::find(Stream& stream, MapLookup lookup) {
  lookup.runs = own_runs(lookup.runs);
  CollisionMap::find_together(stream, maps_, lookup);
}

void TableGroup::restart_rows(Stream& stream, const ReassignmentList& reassigned) {
  const Reassignments list = reassigned.view();
  CachedRows cache;
  if (space_) {
    linearize_cache_indices_from_row_idx(stream, *space_, list.tables, list.rows,
                                         linear_ids_.resize(list.size()));
    dense_.cache->directory().locate(stream, linear_ids_.view(), locations_.resize(list.size()));
    cache = dense_.cache->at(locations_.view());
  }
  implementation(stream, &OperatorTable::restart_rows, "restart_rows")(stream,
                                                                       {list, rows_.view(), cache});
}

void TableGroup::prune(Stream& stream, const ReassignmentList& reassigned,
                       std::span<const IdRun> runs, RowIdView rows) {
  const std::span<const IdRun> own = own_runs(runs);
  if (std::ranges::any_of(own, &IdRun::count))
    implementation(stream, &OperatorTable::prune_rows, "prune_rows")(
        stream, {reassigned.view(), heights_, own, rows});
}

std::span<const IdRun> TableGroup::own_runs(std::span<const IdRun> runs) {
  runs_.clear();
  for (const auto [table, first, count] : runs) {
    if (places_[table] >= 0) runs_.push_back({places_[table], first, count});
  }
  return runs_;
}

}  // namespace embsim
