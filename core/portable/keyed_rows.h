#pragma once

#include "core/ops/key_value.h"
#include "core/portable/half.h"
#include "core/portable/launcher.h"
#include "core/portable/random.h"

namespace embsim::portable {

struct StartRow {
  EMBSIM_HOST_DEVICE static bool wanted(std::int64_t /*i*/) { return true; }

  template <class Team>
  EMBSIM_HOST_DEVICE void operator()(Team team, std::int64_t i) const {
    const std::int64_t slot = slots[i];
    const Random random(table_seed, keys[i]);
    team.dim = dim;
    team.each([&](int c) {
      store_element(weights, dtype, slot * dim + c,
                    range * Random(random).skip(first_column + c).signed_unit());
    });
    team.dim = state.momentum1;
    team.each([&](int c) { momentum1[slot * state.momentum1 + c] = 0; });
    team.dim = state.momentum2;
    team.each([&](int c) { momentum2[slot * state.momentum2 + c] = 0; });
    if (tags == nullptr) return;
    team.set(tags + slot, TableKey{keys[i], table, 1});
    team.set(usage + slot, Usage{});
  }

  const Slot* slots;
  const RawId* keys;
  void* weights;
  float* momentum1;
  float* momentum2;
  TableKey* tags;
  Usage* usage;
  std::uint64_t table_seed;
  StateWidths state;
  int table;
  int dim;
  float range;
  DType dtype;
  int first_column;
};

template <class Launcher>
void init_rows(Stream& stream, const RowInits& starts) {
  const TrainedTable& rows = starts.rows;
  static_cast<Launcher&>(stream).for_each_row(
      starts.slots.size(),
      StartRow{starts.slots.data(), starts.keys.data(), rows.weights.data(), rows.momentum1.data(),
               rows.momentum2.data(), starts.tags, starts.usage,
               Random(starts.seed, starts.table).next(), starts.state, starts.table, rows.dim,
               starts.range, rows.weights.dtype(), starts.first_column});
}

struct MoveRecord {
  EMBSIM_HOST_DEVICE static bool wanted(std::int64_t /*i*/) { return true; }

  template <class Team>
  EMBSIM_HOST_DEVICE void operator()(Team team, std::int64_t i) const {
    std::byte* part = records + i * record_bytes;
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

  const Slot* slots;
  std::array<RecordMoves::Array, 5> arrays;
  std::byte* records;
  std::int64_t record_bytes;
  bool gathers;
};

template <class Launcher>
void move_records(Stream& stream, const RecordMoves& moves) {
  const std::int64_t n = moves.slots.size();
  static_cast<Launcher&>(stream).for_each_row(
      n, MoveRecord{moves.slots.data(), moves.arrays, moves.records.data(),
                    moves.records.size() / n, moves.direction == RecordMoves::gather});
}

}  // namespace embsim::portable
