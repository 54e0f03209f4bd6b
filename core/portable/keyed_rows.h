#pragma once

#include "core/ops/key_value.h"
#include "core/portable/fresh_row.h"
#include "core/portable/launcher.h"

namespace embsim::portable {

/// The step of `init_rows`, in which a team writes one new row.
struct InitRow : RowInits {
  EMBSIM_HOST_DEVICE bool wanted(std::int64_t i) const { return slots[i] != kNoSlot; }

  EMBSIM_HOST_DEVICE FreshRow look_up(std::int64_t i) const {
    const TableKey tag = tags[slots[i]];
    FreshRow row = fresh_row(rows, state, slots[i], seeds[tag.table], tag.key, range);
    row.first_column = first_column;
    return row;
  }
};

template <class Launcher>
void init_rows(Stream& stream, const RowInits& inits) {
  static_cast<Launcher&>(stream).for_each_row(inits.slots.size(), InitRow{inits});
}

template <class Launcher>
void count_rows(Stream& stream, const RowCounting& counting) {
  const auto is_counted = [=] EMBSIM_DEVICE(std::int64_t slot) {
    return counting.tags[slot].valid != 0 && counting.usage[slot].count <= counting.most_count;
  };
  static_cast<Launcher&>(stream).count(counting.tags.size(), is_counted, counting.found);
}

/// The step of `use_cached_rows` for one distinct key. It says whether the key's row is new.
struct UseRow : CachedRowUse {
  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const {
    const Slot fill = fills[i];
    const Slot slot = fill == kNoSlot ? places[i].line : fill;
    const bool is_absent = headers.tags[slot] != keys[i];
    const bool is_new = is_absent && admission(keys[i].key);
    fills[i] = is_new ? slot : kNoSlot;
    key_slots[i] = is_absent && !is_new ? kNoSlot : slot;
    if (is_absent) headers.start(slot, is_new ? keys[i] : TableKey{});
    if (now != kUncounted && key_slots[i] != kNoSlot) {
      const Usage usage = headers.usage[slot];
      headers.usage[slot] = {std::max(usage.last_seen, now), usage.count + lookups[i].count};
    }
    return is_new;
  }
};

template <class Launcher>
void use_cached_rows(Stream& stream, const CachedRowUse& use) {
  auto& launcher = static_cast<Launcher&>(stream);
  const auto is_unknown = [=] EMBSIM_DEVICE(std::int64_t i) {
    return use.fills[i] != kNoSlot && use.headers.tags[use.fills[i]] != use.keys[i];
  };
  if (!use.unknown.empty()) launcher.count(use.keys.size(), is_unknown, use.unknown);
  launcher.count(use.keys.size(), UseRow{use}, use.created);
  launcher.for_each(use.ordinals.size(), [=] EMBSIM_DEVICE(std::int64_t i) {
    use.slots[i] = use.key_slots[use.ordinals[i]];
  });
}

/// The step of `drop_cached_rows` for one slot. It says whether the slot's row goes.
struct DropRow : CachedRowDrops {
  EMBSIM_HOST_DEVICE bool operator()(std::int64_t slot) const {
    if (goes[slot] != 0) slot_tags[slot] = {};
    if (slot < line_tags.size() && slot_tags[slot].valid == 0) {
      line_tags[slot] = {};
      stamps[slot] = 0;
    }
    return goes[slot] != 0;
  }
};

template <class Launcher>
void drop_cached_rows(Stream& stream, const CachedRowDrops& drops) {
  static_cast<Launcher&>(stream).count(drops.goes.size(), DropRow{drops}, drops.dropped);
}

}  // namespace embsim::portable
