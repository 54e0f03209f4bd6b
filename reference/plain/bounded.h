#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace embsim::plain {

/// A value in fp64, and how far from it the same computation can land in fp32. Each operation adds
/// what it inherits from its operands to its own rounding, so a formula derives its own bound.
struct Bounded {
  Bounded() = default;
  Bounded(double exact) : value(exact) {}
  Bounded(double exact, double bound) : value(exact), error(bound) {}

  double value = 0;
  double error = 0;
};

inline constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// An operation counts as two roundings, which leaves room for a reciprocal in place of a
/// division, and for products taken in another order.
inline Bounded rounded(double value, double inherited, std::int64_t operations = 1) {
  const auto count = static_cast<double>(operations);
  const double error = inherited + count * (0x1p-23 * (std::abs(value) + inherited) + 0x1p-149);
  return {value, std::isnan(error) ? kUnbounded : error};
}

inline Bounded operator+(Bounded a, Bounded b) {
  return rounded(a.value + b.value, a.error + b.error);
}
inline Bounded operator-(Bounded a, Bounded b) {
  return rounded(a.value - b.value, a.error + b.error);
}

inline Bounded operator*(Bounded a, Bounded b) {
  return rounded(a.value * b.value,
                 a.error * (std::abs(b.value) + b.error) + std::abs(a.value) * b.error);
}

inline Bounded operator/(Bounded a, Bounded b) {
  const double quotient = a.value / b.value;
  const double least = std::abs(b.value) - b.error;
  return rounded(quotient,
                 least > 0 ? (a.error + std::abs(quotient) * b.error) / least : kUnbounded);
}

inline Bounded sqrt(Bounded a) {
  const double root = std::sqrt(a.value);
  const double below = root - std::sqrt(std::max(0.0, a.value - a.error));
  return rounded(root, std::max(below, std::sqrt(a.value + a.error) - root));
}

/// Terms that may be added in any order.
class BoundedSum {
 public:
  void add(Bounded term) {
    value_ += term.value;
    inherited_ += term.error;
    magnitude_ += std::abs(term.value) + term.error;
    ++terms_;
  }

  Bounded total() const {
    return {value_, inherited_ + std::expm1(static_cast<double>(terms_) * 0x1p-24) * magnitude_};
  }

 private:
  double value_ = 0;
  double inherited_ = 0;
  double magnitude_ = 0;
  std::int64_t terms_ = 0;
};

}  // namespace embsim::plain
