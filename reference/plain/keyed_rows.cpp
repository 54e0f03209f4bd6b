#include <algorithm>

#include "reference/plain/hashes.h"
#include "reference/plain/operators.h"
#include "reference/plain/rows.h"

namespace embsim::plain {

void init_rows(Stream& /*stream*/, const RowInits& starts) {
  const auto [width1, width2] = starts.state;
  for (std::int64_t i = 0; i < starts.slots.size(); ++i) {
    const std::int64_t slot = starts.slots[i];
    if (slot == kNoSlot) continue;
    const TableKey tag = starts.tags[slot];
    Eigen::ArrayXd weights(starts.rows.dim);
    for (int c = 0; c < starts.rows.dim; ++c) {
      const std::uint64_t drawn = draw(starts.seeds[tag.table], tag.key, starts.first_column + c);
      weights[c] = double{starts.range} * static_cast<float>(2 * as_fraction(drawn) - 1);
    }
    write_row(elements_from(starts.rows.weights, slot * starts.rows.dim), weights);
    std::ranges::fill(starts.rows.momentum1.subview(slot * width1, width1), 0);
    std::ranges::fill(starts.rows.momentum2.subview(slot * width2, width2), 0);
  }
}

void move_records(Stream& /*stream*/, const RecordMoves& moves) {
  const bool gathers = moves.direction == RecordMoves::gather;
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): every record has a tag.
  for (std::int64_t i = 0; i < moves.records.size() / moves.record_bytes(); ++i) {
    const std::int64_t slot = moves.slot_of(i);
    std::byte* part = &moves.records[i * moves.record_bytes()];
    if (gathers) std::fill_n(part, moves.record_bytes(), std::byte{0});
    if (slot == kNoSlot || (gathers && moves.tags()[slot].valid == 0)) continue;
    for (const auto [data, bytes] : moves.arrays) {
      if (gathers) {
        std::copy_n(data + slot * bytes, bytes, part);
      } else {
        std::copy_n(part, bytes, data + slot * bytes);
      }
      part += padded_part(bytes);
    }
  }
}

void use_cached_rows(Stream& /*stream*/, const CachedRowUse& use) {
  for (std::int64_t i = 0; i < use.keys.size(); ++i) {
    Slot slot = use.places[i].hit ? use.places[i].line : use.fills[i];
    use.fills[i] = kNoSlot;
    if (use.headers.tags[slot] != use.keys[i]) {
      if (!use.places[i].hit && !use.unknown.empty()) ++use.unknown[0];
      if (use.admission(use.keys[i].key)) {
        use.headers.start(slot, use.keys[i]);
        use.fills[i] = slot;
        ++use.created[0];
      } else {
        use.headers.start(slot, {});
        slot = kNoSlot;
      }
    }
    use.key_slots[i] = slot;
    if (use.now == kUncounted || slot == kNoSlot) continue;
    Usage& usage = use.headers.usage[slot];
    usage = {std::max(usage.last_seen, use.now), usage.count + use.lookups[i].count};
  }
  for (std::int64_t i = 0; i < use.ordinals.size(); ++i)
    use.slots[i] = use.key_slots[use.ordinals[i]];
}

void drop_cached_rows(Stream& /*stream*/, const CachedRowDrops& drops) {
  for (std::int64_t slot = 0; slot < drops.goes.size(); ++slot) {
    if (drops.goes[slot] != 0) {
      drops.slot_tags[slot] = {};
      ++drops.dropped[0];
    }
    if (slot >= drops.line_tags.size() || drops.slot_tags[slot].valid != 0) continue;
    drops.line_tags[slot] = {};
    drops.stamps[slot] = 0;
  }
}

}  // namespace embsim::plain
