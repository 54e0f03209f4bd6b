#include <algorithm>

#include "reference/plain/hashes.h"
#include "reference/plain/operators.h"
#include "reference/plain/rows.h"

namespace embsim::plain {

void init_rows(Stream& /*stream*/, const RowInits& starts) {
  const auto [width1, width2] = starts.state;
  for (std::int64_t i = 0; i < starts.slots.size(); ++i) {
    const std::int64_t slot = starts.slots[i];
    Eigen::ArrayXd weights(starts.rows.dim);
    for (int c = 0; c < starts.rows.dim; ++c) {
      const std::uint64_t drawn =
          draw(draw(starts.seed, starts.table), starts.keys[i], starts.first_column + c);
      weights[c] = double{starts.range} * static_cast<float>(2 * as_fraction(drawn) - 1);
    }
    write_row(elements_from(starts.rows.weights, slot * starts.rows.dim), weights);
    std::ranges::fill(starts.rows.momentum1.subview(slot * width1, width1), 0);
    std::ranges::fill(starts.rows.momentum2.subview(slot * width2, width2), 0);
    if (starts.tags == nullptr) continue;
    starts.tags[slot] = {starts.keys[i], starts.table, 1};
    starts.usage[slot] = {};
  }
}

void move_records(Stream& /*stream*/, const RecordMoves& moves) {
  std::byte* part = moves.records.data();
  for (const std::int64_t slot : moves.slots) {
    for (const auto [data, bytes] : moves.arrays) {
      if (moves.direction == RecordMoves::gather) {
        std::copy_n(data + slot * bytes, bytes, part);
      } else {
        std::copy_n(part, bytes, data + slot * bytes);
      }
      part += bytes;
    }
  }
}

}  // namespace embsim::plain
