#pragma once

#include "core/ops/row_moves.h"
#include "core/portable/half.h"
#include "core/portable/launcher.h"
#include "core/portable/stochastic_rounding.h"

namespace embsim::portable {

class MoveRow {
 public:
  explicit MoveRow(const RowMoves& moves)
      : tables_(moves.tables.data()),
        last_table_(static_cast<int>(moves.tables.size() - 1)),
        lines_(moves.lines),
        owners_(moves.owners.data()),
        insertions_(moves.insertions.empty() ? nullptr : moves.insertions.data()),
        step_key_(moves.step_key),
        fetches_(moves.direction == RowMoves::fetch),
        stochastic_(moves.stochastic) {}

  EMBSIM_HOST_DEVICE bool wanted(std::int64_t i) const { return move_at(i).id >= 0; }

  template <class Team>
  EMBSIM_HOST_DEVICE void operator()(Team team, std::int64_t i) const {
    const Insertion move = move_at(i);
    const CachedTable table = tables_[last_started(
        0, last_table_, [&](int t) { return tables_[t].first_id <= move.id; })];
    const Row row = move.id - table.first_id;
    const StoredRow home = row_of(table.weights, table.dtype, row, table.dim);
    const StoredRow from = fetches_ ? home : lines_[move.line];
    const StoredRow to = fetches_ ? lines_[move.line] : home;

    team.dim = table.dim;
    if (from.dtype == to.dtype) {
      team.copy(from.data, to.data, table.dim * size_of(to.dtype));
    } else {
      const StochasticRounding round(to.dtype, step_key_, table.number, row);
      const bool rounds = stochastic_ && !fetches_ && to.dtype != DType::fp32;
      team.each([&](int c) {
        const float value = load_element(from.data, from.dtype, c);
        store_element(to.data, to.dtype, c, rounds ? round(value, c) : value);
      });
    }
    if (fetches_ && insertions_ != nullptr) team.set(owners_ + move.line, move.id);
  }

 private:
  /// The line, and the id whose row moves. That is negative if none does.
  EMBSIM_HOST_DEVICE Insertion move_at(std::int64_t i) const {
    if (insertions_ == nullptr) return {owners_[i], static_cast<CacheLine>(i)};
    const Insertion insertion = insertions_[i];
    if (insertion.line == kNotCached) return {-1, kNotCached};
    return {fetches_ ? insertion.id : owners_[insertion.line], insertion.line};
  }

  const CachedTable* tables_;
  int last_table_;
  CacheLines lines_;
  LinearId* owners_;
  const Insertion* insertions_;
  std::uint64_t step_key_;
  bool fetches_;
  bool stochastic_;
};

template <class Launcher>
void move_rows(Stream& stream, const RowMoves& moves) {
  static_cast<Launcher&>(stream).for_each_row(
      moves.insertions.empty() ? moves.owners.size() : moves.insertions.size(), MoveRow(moves));
}

}  // namespace embsim::portable
