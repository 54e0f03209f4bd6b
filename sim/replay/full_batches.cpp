#include "sim/replay/full_batches.h"

#include <algorithm>
#include <numeric>

#include "core/base/ratio.h"

namespace embsim {

FullBatches::FullBatches(TraceReader& trace) {
  if (trace.batches() == 0) return;
  std::vector<std::int64_t> sizes = trace.sample_starts();
  std::adjacent_difference(sizes.begin(), sizes.end(), sizes.begin());
  sizes.erase(sizes.begin());
  std::vector<std::int64_t> sorted = sizes;
  std::ranges::nth_element(sorted, sorted.begin() + std::ssize(sorted) / 2);
  const std::int64_t median = sorted[sorted.size() / 2];
  const std::int64_t least =
      2 * std::ranges::count(sizes, median) >= std::ssize(sizes) ? median : median / 2;

  std::int64_t total = 0;
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    if (sizes[b] < least) continue;
    numbers.push_back(b);
    total += sizes[b];
  }
  samples = ratio(total, std::ssize(numbers));
  worth = total == 0 ? static_cast<double>(trace.batches())
                     : static_cast<double>(trace.samples()) / samples;
}

}  // namespace embsim
