#include <algorithm>
#include <set>
#include <utility>

#include "reference/plain/hashes.h"
#include "reference/plain/operators.h"
#include "reference/plain/rows.h"

namespace embsim::plain {

void restart_rows(Stream& /*stream*/, const RowRestarts& restarts) {
  const Reassignments& list = restarts.reassigned;
  for (std::int64_t i = 0; i < list.size(); ++i) {
    const Row row = list.rows[i];
    if (row < 0) continue;
    const auto& [rows, state, seed, range] = restarts.tables[list.tables[i]];
    Eigen::ArrayXd weights(rows.dim);
    for (int c = 0; c < rows.dim; ++c)
      weights[c] =
          double{range} * static_cast<float>(2 * as_fraction(draw(seed, list.ids[i], c)) - 1);
    const StoredRow home = elements_from(rows.weights, row * rows.dim);
    write_row(home, weights);
    write_row(find_row({rows.weights, rows.dim}, row, restarts.cache, i), read_row(home, rows.dim));
    std::ranges::fill(rows.momentum1.subview(row * state.momentum1, state.momentum1), 0);
    std::ranges::fill(rows.momentum2.subview(row * state.momentum2, state.momentum2), 0);
  }
}

void prune_rows(Stream& /*stream*/, const RowPruning& pruning) {
  const Reassignments& list = pruning.reassigned;
  std::set<std::pair<int, Row>> taken;
  for (std::int64_t i = 0; i < list.size(); ++i) taken.emplace(list.tables[i], list.rows[i]);
  for (const auto [table, first, count] : pruning.runs) {
    for (Row& row : pruning.rows.subview(first, count)) {
      if (taken.contains({table, row})) row = kPruned;
    }
  }
}

}  // namespace embsim::plain
