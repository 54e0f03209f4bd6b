#pragma once

#include "core/ops/row_moves.h"
#include "core/portable/launcher.h"

// How the tuned backends find the rows that `move_rows` is to move.

namespace embsim::portable {

/// What happens to one line. An id is negative if no row moves that way.
struct LineChange {
  EMBSIM_HOST_DEVICE bool moves_any() const { return written_back >= 0 || fetched >= 0; }

  CacheLine line = kNotCached;
  LinearId written_back = -1;
  LinearId fetched = -1;
};

/// The number of changes, some of which may move nothing.
inline std::int64_t count_changes(const RowMoves& moves) {
  return moves.insertions.empty() ? moves.owners.size() : moves.insertions.size();
}

EMBSIM_HOST_DEVICE inline LineChange change_at(const RowMoves& moves, std::int64_t i) {
  const Insertion next = moves.insertions.empty()
                             ? Insertion{moves.owners[i], static_cast<CacheLine>(i)}
                             : moves.insertions[i];
  if (next.line == kNotCached) return {};
  return {next.line, moves.direction == RowMoves::fetch ? -1 : moves.owners[next.line],
          moves.direction == RowMoves::write_back ? -1 : next.id};
}

/// The table that a real id belongs to.
EMBSIM_HOST_DEVICE inline CachedTable table_of(const RowMoves& moves, LinearId id) {
  const auto last = static_cast<int>(moves.tables.size() - 1);
  return moves.tables[last_started(0, last, [&](int t) { return moves.tables[t].first_id <= id; })];
}

}  // namespace embsim::portable
