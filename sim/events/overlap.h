#pragma once

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

namespace embsim {

/// How much of the time in which one kind of work runs is covered by another.
class Overlap {
 public:
  using Intervals = std::vector<std::pair<double, double>>;

  /// Adds one GPU's work. The intervals may overlap, and be in any order.
  void add(Intervals transfers, const Intervals& computing) {
    const double transferring = covered(transfers);
    transfers.insert(transfers.end(), computing.begin(), computing.end());
    hidden_ += std::max(0.0, transferring + covered(computing) - covered(std::move(transfers)));
    total_ += transferring;
  }

  /// The share of the transfers' time that computing covers, or 0 if there are none.
  double hidden_ratio() const { return total_ > 0 ? std::min(1.0, hidden_ / total_) : 0; }
  bool has_transfers() const { return total_ > 0; }

 private:
  static double covered(Intervals intervals) {
    std::ranges::sort(intervals);
    double time = 0;
    double reached = -std::numeric_limits<double>::infinity();
    for (const auto& [start, end] : intervals) {
      time += std::max(0.0, end - std::max(start, reached));
      reached = std::max(reached, end);
    }
    return time;
  }

  double hidden_ = 0;
  double total_ = 0;
};

}  // namespace embsim
