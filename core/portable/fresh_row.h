#pragma once

#include "core/portable/cached_rows.h"
#include "core/portable/half.h"
#include "core/portable/random.h"

namespace embsim::portable {

/// All that a team must know to give a row its first weights, and to clear its optimizer's state.
struct FreshRow {
  template <class Team>
  EMBSIM_HOST_DEVICE void write(Team team) const {
    const Random random(seed, id);
    team.dim = dim;
    team.each([&](int c) {
      const float weight =
          rounded_to(home.dtype, range * Random(random).skip(first_column + c).signed_unit());
      store_element(home.data, home.dtype, c, weight);
      if (line.data != nullptr) store_element(line.data, line.dtype, c, weight);
    });
    team.dim = momentum1_width;
    team.each([&](int c) { momentum1[c] = 0; });
    team.dim = momentum2_width;
    team.each([&](int c) { momentum2[c] = 0; });
  }

  StoredRow home;
  StoredRow line;  ///< The row's copy in a cache, or null.
  float* momentum1;
  float* momentum2;
  std::uint64_t seed;
  RawId id;
  float range;
  int dim;
  int first_column;
  int momentum1_width;
  int momentum2_width;
};

/// A row of a table, with no copy in a cache.
EMBSIM_HOST_DEVICE inline FreshRow fresh_row(const TrainedTable& table, StateWidths state, Row row,
                                             std::uint64_t seed, RawId id, float range) {
  return {.home = row_of(table.weights.data(), table.weights.dtype(), row, table.dim),
          .line = {nullptr, DType::fp32},
          .momentum1 = table.momentum1.data() + row * state.momentum1,
          .momentum2 = table.momentum2.data() + row * state.momentum2,
          .seed = seed,
          .id = id,
          .range = range,
          .dim = table.dim,
          .first_column = 0,
          .momentum1_width = state.momentum1,
          .momentum2_width = state.momentum2};
}

}  // namespace embsim::portable
