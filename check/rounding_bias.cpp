#include "check/rounding_bias.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "check/error_bound.h"
#include "core/base/text.h"

namespace embsim {

void RoundingBias::add(float got, plain::Bounded exact) {
  const double spacing = storage_error(exact.value, 0, stored_, /*stochastic=*/true);
  const double doubt = exact.error / spacing;
  if (!(doubt < 0.05)) return;
  const double sign = std::copysign(1.0, exact.value);
  const double steps = sign * exact.value / spacing;
  const double got_steps = sign * got / spacing;
  if (got_steps != std::floor(got_steps) || std::abs(got_steps - steps) > 2) return;

  const double chance = steps - std::floor(steps);  // Of rounding away from zero.
  const double error = got_steps - steps;
  ++values_;
  leans_[0] += error;
  leans_[1] += sign * error;
  leans_[2] += chance < 0.5 ? -error : error;
  lean_if_nearest_ += std::min(chance, 1 - chance);
  variance_ += chance * (1 - chance) + doubt;
  inexact_ += doubt;
}

// Bernstein's inequality, for three sums and both of their signs.
double RoundingBias::allowed() const {
  const double surprise = std::log(6e9);
  return inexact_ + std::sqrt(2 * variance_ * surprise) + 2 * surprise / 3;
}

std::string RoundingBias::failure() const {
  constexpr std::array<std::string_view, 6> kWays{
      "away from zero",          "towards zero", "upwards", "downwards", "to the nearer neighbour",
      "to the farther neighbour"};
  // The lean to the nearer neighbour wins a tie: where all values lie alike, the three are the same
  // sum.
  std::size_t most = 2;
  for (const std::size_t way : {0, 1}) {
    if (std::abs(leans_[way]) > std::abs(leans_[most])) most = way;
  }
  if (std::abs(leans_[most]) <= allowed()) return {};
  const auto count = static_cast<double>(values_);
  return fmt::format(
      "its stochastic rounding is biased: {} lean {} by {:.2g} of a spacing on average, where "
      "chance allows {:.2g}",
      pluralize(values_, "value"), kWays[2 * most + (leans_[most] < 0 ? 1 : 0)],
      std::abs(leans_[most]) / count, allowed() / count);
}

}  // namespace embsim
