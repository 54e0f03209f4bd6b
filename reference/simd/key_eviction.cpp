#include <algorithm>
#include <cmath>
#include <tuple>
#include <vector>

#include "core/portable/half.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {
namespace {

double norm_of(const TrainedTable& rows, std::int64_t slot) {
  double squares = 0;
  for (int c = 0; c < rows.dim; ++c) {
    const double weight =
        load_element(rows.weights.data(), rows.weights.dtype(), slot * rows.dim + c);
    squares += weight * weight;
  }
  return std::sqrt(squares);
}

void select_oldest(const EvictionChoice& choice) {
  std::vector<Slot> held;
  for (Slot slot = 0; slot < choice.tags.size(); ++slot) {
    if (choice.tags[slot].valid != 0) held.push_back(slot);
  }
  std::ranges::nth_element(held, held.begin() + choice.round.excess, {}, [&](Slot slot) {
    return std::tuple(choice.usage[slot].last_seen, choice.tags[slot].table, choice.tags[slot].key);
  });
  std::fill_n(choice.goes, choice.tags.size(), 0);
  for (std::int64_t i = 0; i < choice.round.excess; ++i) choice.goes[held[i]] = 1;
}

}  // namespace

void select_evicted(Stream& stream, const EvictionChoice& choice) {
  const EvictionRound& round = choice.round;
  if (round.kind == EvictionRound::oldest) return select_oldest(choice);
  static_cast<SimdStream&>(stream).for_each(choice.tags.size(), [&](std::int64_t slot) {
    choice.goes[slot] =
        choice.tags[slot].valid != 0 &&
        (round.kind == EvictionRound::small ? norm_of(choice.rows, slot) < round.min_norm
                                            : round.lapse(choice.usage[slot]));
  });
}

}  // namespace embsim::simd
