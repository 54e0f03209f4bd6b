#include "check/error_bound.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/text.h"

namespace embsim {
namespace {

struct Format {
  double unit_roundoff;
  double smallest;  ///< The least positive subnormal.
  double largest;
};

constexpr Format kFp32{0x1p-24, 0x1p-149, 0x1.fffffep127};
constexpr Format kFp16{0x1p-11, 0x1p-24, 65504};
constexpr Format kBf16{0x1p-8, 0x1p-133, 0x1.fep127};

const Format& format_of(DType dtype) {
  return dtype == DType::fp16 ? kFp16 : dtype == DType::bf16 ? kBf16 : kFp32;
}

double accumulation_error(const ExactSum& exact) {
  if (exact.copied || exact.magnitude == 0) return 0;
  // A term passes through its product, up to L - 1 additions, and a mean's reciprocal and product.
  const auto roundings = static_cast<double>(exact.terms + 2);
  const double first_order = roundings * kFp32.unit_roundoff;
  const double growth =
      first_order < 0.5 ? first_order / (1 - first_order) : std::expm1(2 * first_order);
  return growth * exact.magnitude + roundings * kFp32.smallest;
}

std::string difference_of(const Comparison& value) {
  if (value.bound == 0) {
    return fmt::format("got {}, expected exactly {}", value.got,
                       static_cast<float>(value.expected));
  }
  std::string text =
      fmt::format("got {}, expected {:.9g} within {:.2g}", value.got, value.expected, value.bound);
  if (std::isinf(value.error_over_bound)) return text;
  return fmt::format("{}, so it is off by {:.3g} times its bound", text, value.error_over_bound);
}

}  // namespace

double storage_error(double value, double error, DType stored, bool stochastic) {
  const double largest = std::abs(value) + error;
  if (stored == DType::fp32 || largest == 0) return 0;
  const Format& format = format_of(stored);
  const double binade = std::ldexp(1.0, std::ilogb(largest));
  const double half_spacing = std::max(binade * format.unit_roundoff, format.smallest / 2);
  return stochastic ? 2 * half_spacing : half_spacing;
}

double error_bound(const ExactSum& exact, DType output) {
  const double accumulation = accumulation_error(exact);
  return accumulation + storage_error(exact.value, accumulation, output, /*stochastic=*/false);
}

double error_over_bound(double got, const ExactSum& exact, DType output) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  if (got == exact.value) return 0;
  if (std::isnan(got) || !std::isfinite(exact.value)) return kWrong;
  if (std::isinf(got)) {
    const double reach = (got > 0 ? exact.value : -exact.value) + accumulation_error(exact);
    return reach > format_of(output).largest ? 0 : kWrong;
  }
  return std::abs(got - exact.value) / error_bound(exact, output);
}

void Tally::add(const Comparison& value) {
  const double ratio = value.error_over_bound;
  ++verdict_.values_compared;
  double& highest = verdict_.worst_error_over_bound;
  if (fp32_ || ratio > 1) highest = std::max(highest, ratio);
  if (ratio <= 1) return;
  if (verdict_.values_wrong++ == 0 || value.position < first_.position) first_ = value;
  if (ratio > worst_.error_over_bound) worst_ = value;
}

Verdict Tally::verdict(const std::function<std::string(std::int64_t)>& place_of) const {
  Verdict verdict = verdict_;
  if (verdict.values_wrong == 0) return verdict;
  const auto describe = [&](const Comparison& value) {
    return WrongValue{output_, value.position, place_of(value.position), difference_of(value),
                      value.error_over_bound};
  };
  verdict.first_wrong = describe(first_);
  verdict.worst_wrong = describe(worst_);
  verdict.failure = verdict.first_wrong->place + ": " + verdict.first_wrong->difference;
  return verdict;
}

void RoundingBias::add(float got, plain::Bounded exact) {
  const double spacing = storage_error(exact.value, 0, stored_, /*stochastic=*/true);
  const double doubt = exact.error / spacing;
  if (!(doubt < 0.05)) return;
  const double sign = std::copysign(1.0, exact.value);
  const double steps = sign * exact.value / spacing;
  const double got_steps = sign * got / spacing;
  if (got_steps != std::floor(got_steps) || std::abs(got_steps - steps) > 2) return;

  const double chance = steps - std::floor(steps);  // The chance of rounding away from zero.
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
