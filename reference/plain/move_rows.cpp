#include <algorithm>

#include "reference/plain/operators.h"
#include "reference/plain/rows.h"

namespace embsim::plain {
namespace {

void move_row(const RowMoves& moves, CacheLine line, RowMoves::Direction direction) {
  const LinearId id = moves.owners[line];
  if (id < 0) return;
  const CachedTable& table =
      *std::prev(std::find_if(moves.tables.begin(), moves.tables.end(),
                              [&](const CachedTable& later) { return later.first_id > id; }));
  const Row row = id - table.first_id;
  const StoredRow home = elements_from({table.weights, 0, table.dtype}, row * table.dim);

  if (direction == RowMoves::fetch) {
    return write_row(row_in(moves.lines, line), read_row(home, table.dim));
  }
  std::optional<StochasticRounding> round;
  if (moves.stochastic)
    round = {murmur_finaliser(moves.first_key + *moves.clock), table.number, row};
  write_row(home, read_row(row_in(moves.lines, line), table.dim), round);
}

}  // namespace

void move_rows(Stream& /*stream*/, const RowMoves& moves) {
  if (moves.insertions.empty()) {
    for (CacheLine line = 0; line < moves.owners.size(); ++line)
      move_row(moves, line, moves.direction);
  }
  for (const auto [id, line] : moves.insertions) {
    if (line == kNotCached) continue;
    if (moves.direction != RowMoves::fetch) move_row(moves, line, RowMoves::write_back);
    if (moves.direction == RowMoves::write_back) continue;
    moves.owners[line] = id;
    move_row(moves, line, RowMoves::fetch);
  }
}

}  // namespace embsim::plain
