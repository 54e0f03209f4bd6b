#pragma once

#include "core/ops/key_value.h"
#include "core/portable/half.h"
#include "core/portable/launcher.h"
#include "core/portable/random.h"

namespace embsim::portable {

/// The step of `init_rows`, in which a team writes one new row.
struct InitRow : RowInits {
  EMBSIM_HOST_DEVICE static bool wanted(std::int64_t /*i*/) { return true; }

  template <class Team>
  EMBSIM_HOST_DEVICE void operator()(Team team, std::int64_t i) const {
    const std::int64_t slot = slots[i];
    const Random random(table_seed, keys[i]);
    team.dim = rows.dim;
    team.each([&](int c) {
      store_element(rows.weights.data(), rows.weights.dtype(), slot * rows.dim + c,
                    range * Random(random).skip(first_column + c).signed_unit());
    });
    team.dim = state.momentum1;
    team.each([&](int c) { rows.momentum1[slot * state.momentum1 + c] = 0; });
    team.dim = state.momentum2;
    team.each([&](int c) { rows.momentum2[slot * state.momentum2 + c] = 0; });
    if (tags == nullptr) return;
    team.set(tags + slot, TableKey{keys[i], table, 1});
    team.set(usage + slot, Usage{});
  }

  std::uint64_t table_seed;
};

template <class Launcher>
void init_rows(Stream& stream, const RowInits& inits) {
  const InitRow step{inits, Random(inits.seed, inits.table).next()};
  static_cast<Launcher&>(stream).for_each_row(inits.slots.size(), step);
}

/// The step of `move_records`, in which a team copies one record.
struct MoveRecord : RecordMoves {
  EMBSIM_HOST_DEVICE static bool wanted(std::int64_t /*i*/) { return true; }

  template <class Team>
  EMBSIM_HOST_DEVICE void operator()(Team team, std::int64_t i) const {
    std::byte* part = &records[i * record_bytes];
    const bool gathers = direction == gather;
    const auto move = [&](RecordMoves::Array array) {
      std::byte* home = array.data + std::int64_t{slots[i]} * array.bytes;
      if (array.bytes > 0) team.copy(gathers ? home : part, gathers ? part : home, array.bytes);
      part += array.bytes;
    };
    // Not a loop, which would put the arrays in a GPU's local memory.
    move(arrays[0]);
    move(arrays[1]);
    move(arrays[2]);
    move(arrays[3]);
    move(arrays[4]);
  }

  std::int64_t record_bytes;
};

template <class Launcher>
void move_records(Stream& stream, const RecordMoves& moves) {
  const std::int64_t n = moves.slots.size();
  static_cast<Launcher&>(stream).for_each_row(n, MoveRecord{moves, moves.records.size() / n});
}

}  // namespace embsim::portable
