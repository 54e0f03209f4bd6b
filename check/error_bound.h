#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "embsim/types.h"
#include "embsim/verdict.h"
#include "reference/plain/bounded.h"

// How floats are judged: each against a bound on its error, and stochastic rounding by its bias.

namespace embsim {

/// One output element, worked out in fp64.
struct ExactSum {
  double value;
  double magnitude;     ///< The sum of its terms' absolute values.
  std::int64_t terms;   ///< The bag's length.
  bool copied = false;  ///< Whether the value is a table's element, with no arithmetic done.
};

/// The furthest from `exact.value` that a correct kernel can land, if it accumulates in fp32 in any
/// order and rounds to nearest into `output`. docs/explanation/error-bound.md derives it.
double error_bound(const ExactSum& exact, DType output);

/// What storing adds to the error of an fp32 result that is within `error` of `value`.
double storage_error(double value, double error, DType stored, bool stochastic);

/// The distance of `got` from the exact value over the bound, so that it is right if this is at
/// most 1. Infinite for a NaN, and for an infinity that overflow does not explain.
double error_over_bound(double got, const ExactSum& exact, DType output);

/// One float beside what it should be.
struct Comparison {
  std::int64_t position;
  float got;
  double expected;
  double bound;
  double error_over_bound;
};

/// Sums up the comparisons of one output, which come in any order.
class Tally {
 public:
  /// A tie in the rounding to 16 bits reaches the bound, which says nothing of the kernel, so only
  /// `fp32` outputs report how near they came.
  Tally(std::string output, bool fp32) : output_(std::move(output)), fp32_(fp32) {}

  void add(const Comparison& value);
  Verdict verdict(const std::function<std::string(std::int64_t)>& place_of) const;

 private:
  std::string output_;
  bool fp32_;
  Verdict verdict_;
  Comparison first_{};
  Comparison worst_{};
};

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
  /// The largest lean that chance can explain.
  double allowed() const;

  DType stored_;
  std::int64_t values_ = 0;
  /// The sums of the errors away from zero, upwards, and to the nearer neighbour, in spacings.
  std::array<double, 3> leans_{};
  double lean_if_nearest_ = 0;
  double variance_ = 0;
  double inexact_ = 0;  ///< What the arithmetic before the rounding can add to a lean.
};

}  // namespace embsim
