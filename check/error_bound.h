#pragma once

#include <cstdint>
#include <functional>

#include "embsim/types.h"
#include "embsim/verdict.h"

namespace embsim {

/// One output element, worked out in fp64.
struct ExactSum {
  double value;
  double magnitude;     ///< The sum of its terms' absolute values.
  std::int64_t terms;   ///< The bag's length.
  bool copied = false;  ///< It is a table's element, with no arithmetic done on it.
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

}  // namespace embsim
