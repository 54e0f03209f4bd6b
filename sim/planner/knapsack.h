#pragma once

#include <cstddef>
#include <numeric>
#include <vector>

// The multiple-choice knapsack problem, with an item's weight spread over several sacks.

namespace embsim::knapsack {

struct Option {
  std::vector<double> weights{};  ///< A weight for each of the item's sacks.
  double cost = 0;

  double weight() const { return std::reduce(weights.begin(), weights.end()); }
};

struct Item {
  std::vector<int> sacks{};
  std::vector<Option> options{};  ///< From the lightest to the heaviest.
};

/// Chooses an option for each item, so that no sack is over the capacity and the cost is low. The
/// lightest options must fit. What room is left goes to options that cost no more.
std::vector<std::size_t> solve(const std::vector<Item>& items, int sacks, double capacity);

}  // namespace embsim::knapsack
