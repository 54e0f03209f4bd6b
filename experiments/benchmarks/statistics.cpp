#include "experiments/benchmarks/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <numeric>

namespace embsim {
namespace {

struct Mean {
  explicit Mean(const std::vector<double>& values)
      : freedom(static_cast<double>(values.size() - 1)), value(mean(values)) {
    for (const double x : values) variance += (x - value) * (x - value) / freedom / (freedom + 1);
  }

  double freedom;
  double value;
  double variance = 0;  ///< Of the mean.
};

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

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

Interval mean_interval(const std::vector<double>& values) {
  const Mean sample(values);
  return around(sample.value, sample.variance, sample.freedom);
}

Interval difference_interval(const std::vector<double>& before, const std::vector<double>& after) {
  const Mean a(before);
  const Mean b(after);
  const double variance = a.variance + b.variance;
  const double share = a.variance / variance;
  return around(b.value - a.value, variance,
                1 / (share * share / a.freedom + (1 - share) * (1 - share) / b.freedom));
}

}  // namespace embsim
