#include "sim/planner/knapsack.h"

#include <algorithm>
#include <queue>
#include <tuple>

// Greedy steps by saving per weight are the best there is, but for the last few that fit. That can
// matter if those are large, so the heaviest options of the largest items are also tried by force,
// and also forbidden.

namespace embsim::knapsack {
namespace {

constexpr std::size_t kMostForced = 16;

class Packing {
 public:
  Packing(const std::vector<Item>& items, int sacks, double capacity)
      : chosen(items.size()), items_(&items), capacity_(capacity), room_(sacks, capacity) {
    for (std::size_t i = 0; i < items.size(); ++i) {
      ends_.push_back(items[i].options.size());
      load(i, 1);
    }
  }

  /// Returns false, and changes nothing, if the option does not fit.
  bool choose(std::size_t item, std::size_t option) {
    // An option far beyond the capacity would take the precision of the sums with it.
    if (std::ranges::max((*items_)[item].options[option].weights) > capacity_) return false;
    const std::size_t before = chosen[item];
    swap_to(item, option);
    const auto overfull = [&](int sack) { return room_[sack] < 0; };
    if (std::ranges::none_of((*items_)[item].sacks, overfull)) return true;
    swap_to(item, before);
    return false;
  }

  void forbid_heaviest(std::size_t item) {
    ends_[item] = std::max<std::size_t>(1, ends_[item] - 1);
  }

  void fill() {
    std::priority_queue<Step> steps;
    const auto offer = [&](std::size_t item) {
      if (chosen[item] + 1 < ends_[item]) steps.push(best_step(item));
    };
    for (std::size_t i = 0; i < chosen.size(); ++i) offer(i);
    while (!steps.empty() && std::get<0>(steps.top()) >= 0) {
      const auto [gain, item, option] = steps.top();
      steps.pop();
      // Room only shrinks, so an option that does not fit now never will.
      if (!choose(item, option)) ends_[item] = option;
      offer(item);
    }
  }

  double cost() const {
    double sum = 0;
    for (std::size_t i = 0; i < chosen.size(); ++i) sum += (*items_)[i].options[chosen[i]].cost;
    return sum;
  }

  std::vector<std::size_t> chosen;

 private:
  /// The saving per weight, the item, and its next option.
  using Step = std::tuple<double, std::size_t, std::size_t>;

  Step best_step(std::size_t item) const {
    const std::vector<Option>& options = (*items_)[item].options;
    const Option& now = options[chosen[item]];
    const double weight = now.weight();
    Step best{-1, item, 0};
    for (std::size_t next = chosen[item] + 1; next < ends_[item]; ++next) {
      best = std::max(
          best, {(now.cost - options[next].cost) / (options[next].weight() - weight), item, next});
    }
    return best;
  }

  void swap_to(std::size_t item, std::size_t option) {
    load(item, -1);
    chosen[item] = option;
    load(item, 1);
  }

  void load(std::size_t item, double sign) {
    const Item& own = (*items_)[item];
    for (std::size_t s = 0; s < own.sacks.size(); ++s)
      room_[own.sacks[s]] -= sign * own.options[chosen[item]].weights[s];
  }

  const std::vector<Item>* items_;
  double capacity_;
  std::vector<double> room_;
  std::vector<std::size_t> ends_;  ///< By item: the options from here on are out of the question.
};

}  // namespace

std::vector<std::size_t> solve(const std::vector<Item>& items, int sacks, double capacity) {
  Packing start(items, sacks, capacity);
  Packing best = start;
  best.fill();

  std::vector<std::size_t> largest(items.size());
  std::iota(largest.begin(), largest.end(), 0);
  std::erase_if(largest, [&](std::size_t i) {
    return !Packing(start).choose(i, items[i].options.size() - 1);
  });
  std::ranges::stable_sort(largest, std::greater(),
                           [&](std::size_t i) { return items[i].options.back().weight(); });
  largest.resize(std::min(largest.size(), kMostForced));
  for (const std::size_t item : largest) {
    const std::size_t heaviest = items[item].options.size() - 1;
    Packing forced = start;
    if (best.chosen[item] == heaviest) {
      forced.forbid_heaviest(item);
    } else if (!forced.choose(item, heaviest)) {
      continue;
    }
    Packing filled = forced;
    filled.fill();
    if (filled.cost() >= best.cost()) continue;
    start = forced;
    best = filled;
  }
  return best.chosen;
}

}  // namespace embsim::knapsack
