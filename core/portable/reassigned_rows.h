#pragma once

#include <utility>

#include "core/ops/collision.h"
#include "core/portable/fresh_row.h"
#include "core/portable/table_finder.h"

namespace embsim::portable {

/// The step of `restart_rows`, in which a team writes one fresh row.
struct RestartRow : RowRestarts {
  EMBSIM_HOST_DEVICE bool wanted(std::int64_t i) const { return reassigned.rows[i] >= 0; }

  EMBSIM_HOST_DEVICE FreshRow look_up(std::int64_t i) const {
    const MappedRows& table = tables[reassigned.tables[i]];
    FreshRow row = fresh_row(table.rows, table.state, reassigned.rows[i], table.seed,
                             reassigned.ids[i], table.range);
    if (const CacheLine line = cache.line_of(i); line != kNotCached) row.line = cache.lines[line];
    return row;
  }
};

template <class Launcher>
void restart_rows(Stream& stream, const RowRestarts& restarts) {
  static_cast<Launcher&>(stream).for_each_row(restarts.reassigned.size(), RestartRow{restarts});
}

/// A mark for each row of all maps. Between calls, none is set.
struct RowMarks {
  const Backend& backend;
  Buffer<std::uint8_t> marks{backend};
};

/// Marks the reassigned rows, prunes the lookups that find a mark, and takes the marks off again.
template <class Launcher>
void prune_rows(Stream& stream, const RowPruning& pruning) {
  auto& launcher = static_cast<Launcher&>(stream);
  std::int64_t all_rows = 0;
  const std::int64_t* firsts =
      upload_table(launcher, static_cast<int>(pruning.heights.size()),
                   [&](int t) { return std::exchange(all_rows, all_rows + pruning.heights[t]); });
  Buffer<std::uint8_t>& room = launcher.template workspace<RowMarks>().marks;
  if (room.size() < all_rows) launcher.fill(room.resize(all_rows), 0);

  std::uint8_t* marks = room.data();
  const Reassignments list = pruning.reassigned;
  const RowIdView rows = pruning.rows;
  const TableFinder table_of(launcher, pruning.runs);
  launcher.for_each(list.size(), [=] EMBSIM_DEVICE(std::int64_t i) {
    if (list.rows[i] >= 0) marks[firsts[list.tables[i]] + list.rows[i]] = 1;
  });
  launcher.for_each(rows.size(), [=] EMBSIM_DEVICE(std::int64_t i) {
    const int table = table_of(i);
    if (table == TableFinder::kNoTable || rows[i] == kPruned) return;
    if (marks[firsts[table] + rows[i]] != 0) rows[i] = kPruned;
  });
  launcher.for_each(list.size(), [=] EMBSIM_DEVICE(std::int64_t i) {
    if (list.rows[i] >= 0) marks[firsts[list.tables[i]] + list.rows[i]] = 0;
  });
}

}  // namespace embsim::portable
