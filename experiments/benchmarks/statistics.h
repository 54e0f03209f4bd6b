#pragma once

#include <cstdint>
#include <vector>

namespace embsim {

/// Interpolates between the nearest two of one or more values.
double quantile(std::vector<double> values, double share);

std::vector<double> logarithms(std::vector<double> values);

/// The mean of a sample, and how far it can be trusted.
struct SampleMean {
  double value = 0;
  double variance = 0;  ///< The variance of the mean itself, which is 0 for a single value.
  double freedom = 0;   ///< The degrees of freedom in that variance.
  std::int64_t count = 0;
};

/// The mean of one or more values.
SampleMean plain_mean(const std::vector<double>& values);

/// The mean of one or more values. From seven values on, the highest and the lowest fifth are left
/// out, with Yuen's variance: otherwise a rare disturbance would keep an interval wide however many
/// values were added.
SampleMean trimmed_mean(std::vector<double> values);

/// An estimate, with the ends of its interval at `kConfidence`.
struct Interval {
  double estimate;
  double low;
  double high;
};

inline constexpr double kConfidence = 0.99;

/// Student's interval for a mean.
Interval mean_interval(const SampleMean& mean);

/// Welch's interval for `after` less `before`. A single value is taken to vary as those of the
/// other sample do. Between two single values, the interval is a point.
Interval difference_interval(const SampleMean& before, const SampleMean& after);

}  // namespace embsim
