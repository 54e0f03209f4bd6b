#include "traces/import/records.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <utility>

#include "traces/jagged.h"

namespace embsim {
namespace {

using Rows = std::span<const std::int64_t>;

/// Appends runs of rows from a column that has equally many values in each of its `rows`.
template <class T>
void append_runs(std::vector<T>& to, const std::vector<T>& from, std::int64_t rows, Rows firsts,
                 std::int64_t length) {
  const std::int64_t width = std::ssize(from) / rows;
  if (width == 0) return;
  for (const std::int64_t first : firsts) __builtin_prefetch(&from[first * width]);
  for (const std::int64_t first : firsts)
    append_range(to, from, first * width, (first + length) * width);
}

/// Sorts by whole numbers with vectors, and then only the rows that tie by the rest of their keys.
std::vector<std::int64_t> stable_order(const Records& records) {
  const auto& times = records.sort_times;
  std::vector<hwy::uint128_t> keys;
  for (std::uint64_t row = 0; std::cmp_less(row, records.rows); ++row)
    keys.push_back({row, times.empty() ? 0 : times[row].whole ^ std::uint64_t{1} << 63});
  hwy::Sorter()(keys.data(), keys.size(), hwy::SortAscending());
  std::vector<std::int64_t> order(keys.size());
  const auto is_before = [&](std::int64_t a, std::int64_t b) {
    return times.empty() ? records.sort_texts[a] < records.sort_texts[b] : times[a] < times[b];
  };
  const bool can_tie = times.empty() || std::ranges::any_of(times, &cells::Timestamp::fraction);
  for (std::size_t first = 0, last = 0; first < keys.size(); first = last) {
    for (; last < keys.size() && keys[last].hi == keys[first].hi; ++last)
      order[last] = static_cast<std::int64_t>(keys[last].lo);
    if (can_tie && last - first > 1)
      std::stable_sort(&order[first], order.data() + last, is_before);
  }
  return order;
}

}  // namespace

void Records::append(const Records& other, Rows firsts, std::int64_t length) {
  if (length == 0) return;
  for (std::size_t f = 0; f < features.size(); ++f) {
    const JaggedBatch& from = other.features[f];
    // Sorted rows come from all over memory.
    for (const std::int64_t first : firsts)
      __builtin_prefetch(from.indices.data() + from.offsets[first]);
    for (const std::int64_t first : firsts) append_bags(features[f], from, first, first + length);
  }
  const auto append_each = [&](auto... columns) {
    (append_runs(this->*columns, other.*columns, other.rows, firsts, length), ...);
  };
  append_each(&Records::dense, &Records::labels, &Records::timestamps, &Records::bag_keys,
              &Records::sort_times, &Records::sort_texts);
  rows += std::ssize(firsts) * length;
}

void Records::clear() {
  const auto clear_all = [](auto&... columns) { (columns.clear(), ...); };
  for (JaggedBatch& feature : features) {
    clear_all(feature.indices, feature.per_sample_weights);
    feature.offsets.resize(1);
  }
  clear_all(labels, dense, timestamps, bag_keys, sort_times, sort_texts);
  rows = 0;
}

void Batcher::add(const Records& records) {
  if (options_.sort_by.empty()) return add_in_order(records);
  unsorted_.append(records, std::array<std::int64_t, 1>{0}, records.rows);
}

void Batcher::add_in_order(const Records& records) {
  std::int64_t taken = 0;
  for (std::int64_t row = 0; row < records.rows; ++row) {
    if (!records.bag_keys.empty()) {
      const RawId key = records.bag_keys[row];
      if (std::exchange(bag_key_, key) == key && !sample_starts_.empty()) continue;
    }
    if (std::ssize(sample_starts_) == options_.batch_size) {
      rows_.append(records, {&taken, 1}, row - taken);
      taken = row;
      flush();
    }
    sample_starts_.push_back(rows_.rows + row - taken);
  }
  rows_.append(records, {&taken, 1}, records.rows - taken);
}

void Batcher::finish() {
  constexpr std::size_t kRowsAtOnce = 4096;
  const std::vector<std::int64_t> order = stable_order(unsorted_);
  unsorted_.sort_times.clear();
  unsorted_.sort_texts.clear();
  Records some(unsorted_.features.size());
  for (std::size_t first = 0; first < order.size(); first += kRowsAtOnce, some.clear()) {
    some.append(unsorted_, Rows(order).subspan(first, std::min(kRowsAtOnce, order.size() - first)),
                1);
    add_in_order(some);
  }
  flush();
  writer_.finish();
}

void Batcher::flush() {
  if (sample_starts_.empty()) return;
  JaggedBatch& sparse = batch_.sparse;
  batch_.samples = std::ssize(sample_starts_);
  sparse.shape = BatchShape::fixed(static_cast<int>(rows_.features.size()), batch_.samples);
  sparse.indices.clear();
  sparse.per_sample_weights.clear();
  sparse.offsets.resize(sparse.shape.bags() + 1);
  auto offset = sparse.offsets.begin();
  for (const JaggedBatch& feature : rows_.features) {
    const std::int64_t base = std::ssize(sparse.indices);
    for (const std::int64_t row : sample_starts_) *offset++ = base + feature.offsets[row];
    append_all(sparse.indices, feature.indices);
    append_all(sparse.per_sample_weights, feature.per_sample_weights);
  }
  *offset = std::ssize(sparse.indices);
  // A sample takes the values of its first row.
  const auto pick = [&](auto& from, auto& to) {
    to.clear();
    if (batch_.samples == rows_.rows) {
      to.swap(from);
    } else {
      append_runs(to, from, rows_.rows, sample_starts_, 1);
    }
  };
  pick(rows_.labels, batch_.labels);
  pick(rows_.dense, batch_.dense);
  pick(rows_.timestamps, batch_.timestamps);
  writer_.append(batch_);
  rows_.clear();
  sample_starts_.clear();
}

}  // namespace embsim
