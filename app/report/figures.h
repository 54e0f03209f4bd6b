#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "core/base/ratio.h"
#include "core/base/text.h"

// How the descriptions of several jobs show numbers, and choose what to plot.

namespace embsim::report {

inline std::string percent(double rate, int decimals = 2) {
  return std::isnan(rate) ? "-" : fmt::format("{:.{}f}%", 100 * rate, decimals);
}

inline std::string bytes_per(std::int64_t bytes, std::int64_t batches) {
  return batches == 0 ? "-" : in_bytes(ratio(bytes, batches));
}

/// The tables with the most lookups, as many as a chart has colours.
template <class Table>
std::vector<const Table*> busiest(const std::vector<Table>& tables) {
  std::vector<const Table*> some;
  for (const Table& table : tables) {
    if (table.lookups > 0) some.push_back(&table);
  }
  std::ranges::stable_sort(some, std::greater(), &Table::lookups);
  some.resize(std::min<std::size_t>(some.size(), 8));
  return some;
}

}  // namespace embsim::report
