#include "core/base/zipf.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

// Rejection-inversion sampling (Hörmann and Derflinger, 1996): draw from the continuous density
// x^-exponent, round, and keep the draw if it falls in the part of the rank's strip whose area is
// the rank's true weight.

namespace embsim {

ZipfRows::ZipfRows(std::int64_t rows, double exponent)
    : rows_(rows),
      exponent_(exponent),
      first_area_(area(1.5) - 1),
      last_area_(area(static_cast<double>(rows) + 0.5)),
      sure_distance_(2 - inverse_area(area(2.5) - std::pow(2, -exponent))),
      stride_(static_cast<std::int64_t>(static_cast<double>(rows) / std::numbers::phi)) {
  while (std::gcd(stride_, rows_) != 1) ++stride_;
}

Row ZipfRows::operator()(Random& random) const {
  if (exponent_ == 0) return random.below(rows_);
  return static_cast<Row>(static_cast<__int128_t>(draw_rank(random)) * stride_ % rows_);
}

std::int64_t ZipfRows::draw_rank(Random& random) const {
  while (true) {
    const double y = std::lerp(last_area_, first_area_, random.uniform());
    const double x = inverse_area(y);
    const double rank = std::clamp(std::round(x), 1.0, static_cast<double>(rows_));
    if (rank - x <= sure_distance_ || y >= area(rank + 0.5) - std::pow(rank, -exponent_)) {
      return std::min(static_cast<std::int64_t>(rank), rows_);
    }
  }
}

/// The integral of t^-exponent from 1 to x.
double ZipfRows::area(double x) const {
  const double power = 1 - exponent_;
  return power == 0 ? std::log(x) : std::expm1(power * std::log(x)) / power;
}

double ZipfRows::inverse_area(double y) const {
  const double power = 1 - exponent_;
  return std::exp(power == 0 ? y : std::log1p(std::max(power * y, -1.0)) / power);
}

}  // namespace embsim
