#pragma once

#include <vector>

namespace embsim {

/// Interpolates between the nearest two of one or more values.
double quantile(std::vector<double> values, double share);

double mean(const std::vector<double>& values);

/// An estimate, with the ends of its interval at `kConfidence`.
struct Interval {
  double estimate;
  double low;
  double high;
};

inline constexpr double kConfidence = 0.99;

/// Student's interval for the mean of two or more values.
Interval mean_interval(const std::vector<double>& values);

/// Welch's interval for the mean of `after` less that of `before`. Each has two or more values.
Interval difference_interval(const std::vector<double>& before, const std::vector<double>& after);

}  // namespace embsim
