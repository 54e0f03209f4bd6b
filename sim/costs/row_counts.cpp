#include "sim/costs/row_counts.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "sim/replay/linearizer.h"

namespace embsim {

void RowCounts::add(std::int64_t count) {
  const auto bin =
      std::min<std::size_t>(std::bit_width(static_cast<std::uint64_t>(count - 1)), kBins - 1);
  rows[bin] += 1;
  lookups[bin] += static_cast<double>(count);
}

double RowCounts::distinct() const { return std::reduce(rows.begin(), rows.end()); }
double RowCounts::total() const { return std::reduce(lookups.begin(), lookups.end()); }

// This is Che's approximation, for lookups in random order. A row stays in the cache for a fixed
// window of the batch. A row with c lookups has none in that window with the chance exp(-c w), and
// w is such that the rows which have one fill the cache. Newton's method approaches w from below.
double RowCounts::repeats_missing(double cache_rows) const {
  if (distinct() <= cache_rows) return 0;
  for (double window = 0;;) {
    double room = cache_rows;
    double growth = 0;
    double missing = 0;
    for (std::size_t bin = 0; bin < kBins; ++bin) {
      if (rows[bin] == 0) continue;
      const double absent = std::exp(-window * lookups[bin] / rows[bin]);
      room -= rows[bin] * (1 - absent);
      growth += lookups[bin] * absent;
      missing += (lookups[bin] - rows[bin]) * absent;
    }
    if (!(room > 1e-3 * cache_rows)) return missing;
    window += room / growth;
  }
}

void SortedRows::assign(const JaggedBatch& batch, std::span<const int> features, Part samples) {
  rows_.clear();
  bags_ = 0;
  for (const int feature : features) {
    const std::int64_t first = first_bag_of(batch.shape, feature, samples);
    const std::int64_t end = first_bag_of(batch.shape, feature, {samples.index + 1, samples.count});
    rows_.insert(rows_.end(), batch.indices.begin() + batch.offsets[first],
                 batch.indices.begin() + batch.offsets[end]);
    bags_ += end - first;
  }
  hwy::Sorter()(rows_.data(), rows_.size(), hwy::SortAscending());
}

RowCounts SortedRows::counts_in(RowRange block) const {
  RowCounts counts;
  const auto end = std::ranges::lower_bound(rows_, block.end());
  for (auto run = std::ranges::lower_bound(rows_, block.first); run != end;) {
    const auto next = std::find_if(run, end, [&](Row row) { return row != *run; });
    counts.add(next - run);
    run = next;
  }
  return counts;
}

}  // namespace embsim
