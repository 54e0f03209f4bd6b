#include "experiments/benchmarks/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <boost/math/statistics/univariate_statistics.hpp>
#include <cmath>

namespace embsim {
namespace {

/// The degrees of freedom in a sample's variance.
double freedom_of(const std::vector<double>& values) {
  return static_cast<double>(values.size() - 1);
}

double variance_of_mean(const std::vector<double>& values) {
  return boost::math::statistics::variance(values) / freedom_of(values);
}

Interval around(double estimate, double variance, double freedom) {
  if (variance == 0) return {estimate, estimate, estimate};
  const double reach = std::sqrt(variance) * boost::math::quantile(boost::math::students_t(freedom),
                                                                   (1 + kConfidence) / 2);
  return {estimate, estimate - reach, estimate + reach};
}

}  // namespace

double quantile(std::vector<double> values, double share) {
  std::sort(values.begin(), values.end());
  const double place = share * static_cast<double>(values.size() - 1);
  return std::lerp(values[static_cast<std::size_t>(place)],
                   values[static_cast<std::size_t>(std::ceil(place))], place - std::floor(place));
}

double mean(const std::vector<double>& values) { return boost::math::statistics::mean(values); }

Interval mean_interval(const std::vector<double>& values) {
  return around(mean(values), variance_of_mean(values), freedom_of(values));
}

Interval difference_interval(const std::vector<double>& before, const std::vector<double>& after) {
  const double variance = variance_of_mean(before) + variance_of_mean(after);
  const double share = variance_of_mean(before) / variance;
  return around(
      mean(after) - mean(before), variance,
      1 / (share * share / freedom_of(before) + (1 - share) * (1 - share) / freedom_of(after)));
}

}  // namespace embsim
