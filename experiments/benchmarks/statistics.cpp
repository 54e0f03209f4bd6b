#include "experiments/benchmarks/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <boost/math/statistics/univariate_statistics.hpp>
#include <cmath>

namespace embsim {

namespace statistics = boost::math::statistics;

double quantile(std::vector<double> values, double share) {
  std::sort(values.begin(), values.end());
  const double place = share * static_cast<double>(values.size() - 1);
  return std::lerp(values[static_cast<std::size_t>(place)],
                   values[static_cast<std::size_t>(std::ceil(place))], place - std::floor(place));
}

std::vector<double> logarithms(std::vector<double> values) {
  for (double& value : values) value = std::log(value);
  return values;
}

SampleMean plain_mean(const std::vector<double>& values) {
  if (values.size() == 1) return {.value = values.front(), .count = 1};
  const auto [mean, variance] = statistics::mean_and_sample_variance(values);
  const auto size = static_cast<double>(values.size());
  return {mean, variance / size, size - 1, std::ssize(values)};
}

SampleMean trimmed_mean(std::vector<double> values) {
  const std::int64_t count = std::ssize(values);
  if (count < 7) return plain_mean(values);
  std::sort(values.begin(), values.end());
  const std::int64_t cut = count / 5;
  const auto first = values.begin() + cut;
  const auto last = values.end() - cut;
  std::fill(values.begin(), first, *first);
  std::fill(last, values.end(), last[-1]);
  const auto kept = static_cast<double>(last - first);
  const double squares = statistics::variance(values) * static_cast<double>(count);
  return {statistics::mean(first, last), squares / (kept * (kept - 1)), kept - 1, count};
}

Interval mean_interval(const SampleMean& mean) {
  if (mean.variance == 0) return {mean.value, mean.value, mean.value};
  const boost::math::students_t distribution(mean.freedom);
  const double reach =
      std::sqrt(mean.variance) * boost::math::quantile(distribution, (1 + kConfidence) / 2);
  return {mean.value, mean.value - reach, mean.value + reach};
}

Interval difference_interval(const SampleMean& before, const SampleMean& after) {
  const double difference = after.value - before.value;
  const double variance = before.variance + after.variance;
  if (before.count == 1 || after.count == 1) {
    const auto count = static_cast<double>(before.count + after.count);
    return mean_interval({difference, variance * count, before.freedom + after.freedom});
  }
  const double weights =
      std::pow(before.variance, 2) / before.freedom + std::pow(after.variance, 2) / after.freedom;
  return mean_interval({difference, variance, variance * variance / weights});
}

}  // namespace embsim
