#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "embsim/types.h"
#include "reference/plain/bounded.h"

namespace embsim {

/// Tests values that should have been rounded stochastically to 16 bits. Independent, unbiased
/// draws fail it less than once in a billion times.
class RoundingBias {
 public:
  explicit RoundingBias(DType stored) : stored_(stored) {}

  void add(float got, plain::Bounded exact);

  /// Which way the rounding leans, or nothing if chance can explain it.
  std::string failure() const;
  /// Whether some values needed rounding, but so few that rounding to nearest would pass.
  bool too_few() const { return lean_if_nearest_ > inexact_ && lean_if_nearest_ <= allowed(); }

 private:
  double allowed() const;

  DType stored_;
  std::int64_t values_ = 0;
  /// In spacings: the sums of the errors away from zero, upwards, and to the nearer neighbour.
  std::array<double, 3> leans_{};
  double lean_if_nearest_ = 0;
  double variance_ = 0;
  double inexact_ = 0;  ///< What the arithmetic before the rounding can add to a lean.
};

}  // namespace embsim
