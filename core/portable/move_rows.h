#pragma once

#include "core/ops/row_moves.h"
#include "core/portable/half.h"
#include "core/portable/launcher.h"
#include "core/portable/stochastic_rounding.h"

namespace embsim::portable {

/// The step of `move_rows`, in which a team copies one row between its table and its line.
struct MoveRow : RowMoves {
  EMBSIM_HOST_DEVICE bool wanted(std::int64_t i) const { return move_at(i).id >= 0; }

  template <class Team>
  EMBSIM_HOST_DEVICE void operator()(Team team, std::int64_t i) const {
    const Insertion move = move_at(i);
    const bool fetches = direction == fetch;
    const auto last_table = static_cast<int>(tables.size() - 1);
    const CachedTable table =
        tables[last_started(0, last_table, [&](int t) { return tables[t].first_id <= move.id; })];
    const Row row = move.id - table.first_id;
    const StoredRow home = row_of(table.weights, table.dtype, row, table.dim);
    const StoredRow from = fetches ? home : lines[move.line];
    const StoredRow to = fetches ? lines[move.line] : home;

    team.dim = table.dim;
    if (from.dtype == to.dtype) {
      team.copy(from.data, to.data, table.dim * size_of(to.dtype));
    } else {
      const StochasticRounding round(to.dtype, step_key(), table.number, row);
      const bool rounds = stochastic && !fetches && to.dtype != DType::fp32;
      team.each([&](int c) {
        const float value = load_element(from.data, from.dtype, c);
        store_element(to.data, to.dtype, c, rounds ? round(value, c) : value);
      });
    }
    if (fetches && !insertions.empty()) team.set(&owners[move.line], move.id);
  }

  /// The line of step `i`, and the id whose row moves. The id is negative if no row does.
  EMBSIM_HOST_DEVICE Insertion move_at(std::int64_t i) const {
    if (insertions.empty()) return {owners[i], static_cast<CacheLine>(i)};
    const Insertion insertion = insertions[i];
    if (insertion.line == kNotCached) return {-1, kNotCached};
    return {direction == fetch ? insertion.id : owners[insertion.line], insertion.line};
  }
};

template <class Launcher>
void move_rows(Stream& stream, const RowMoves& moves) {
  static_cast<Launcher&>(stream).for_each_row(
      moves.insertions.empty() ? moves.owners.size() : moves.insertions.size(), MoveRow{moves});
}

}  // namespace embsim::portable
