#include "traces/import/records.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace embsim {
namespace {

template <class T>
void append_range(std::vector<T>& to, const std::vector<T>& from, std::int64_t first,
                  std::int64_t last) {
  if (!from.empty()) to.insert(to.end(), from.begin() + first, from.begin() + last);
}

/// A sample takes the values of its first row.
template <class T>
void pick_rows(const std::vector<T>& from, std::int64_t rows,
               const std::vector<std::int64_t>& picked, std::vector<T>& to) {
  if (std::ssize(picked) == rows) {
    to = from;
    return;
  }
  const std::int64_t width = std::ssize(from) / rows;
  to.clear();
  for (const std::int64_t row : picked) append_range(to, from, row * width, (row + 1) * width);
}

template <class T>
void sort_by(const std::vector<T>& keys, std::vector<std::int64_t>& order) {
  if (keys.empty()) return;
  std::ranges::stable_sort(order,
                           [&](std::int64_t a, std::int64_t b) { return keys[a] < keys[b]; });
}

}  // namespace

void Records::append(const Records& other, std::int64_t first, std::int64_t last) {
  if (first == last) return;
  for (std::size_t f = 0; f < features.size(); ++f) {
    Feature& to = features[f];
    const Feature& from = other.features[f];
    const std::int64_t shift = std::ssize(to.ids) - from.starts[first];
    append_range(to.ids, from.ids, from.starts[first], from.starts[last]);
    append_range(to.weights, from.weights, from.starts[first], from.starts[last]);
    append_range(to.starts, from.starts, first + 1, last + 1);
    std::for_each(to.starts.end() - (last - first), to.starts.end(),
                  [=](std::int64_t& start) { start += shift; });
  }
  const std::int64_t width = std::ssize(other.dense) / other.rows;
  append_range(dense, other.dense, first * width, last * width);
  append_range(labels, other.labels, first, last);
  append_range(timestamps, other.timestamps, first, last);
  append_range(bag_keys, other.bag_keys, first, last);
  append_range(sort_moments, other.sort_moments, first, last);
  append_range(sort_texts, other.sort_texts, first, last);
  rows += last - first;
}

void Records::clear() {
  rows = 0;
  for (Feature& feature : features) {
    feature.ids.clear();
    feature.starts.resize(1);
    feature.weights.clear();
  }
  const auto clear_all = [](auto&... columns) { (columns.clear(), ...); };
  clear_all(labels, dense, timestamps, bag_keys, sort_moments, sort_texts);
}

void Batcher::add(const Records& records) {
  std::int64_t taken = 0;
  for (std::int64_t row = 0; row < records.rows; ++row) {
    if (!records.bag_keys.empty()) {
      const RawId key = records.bag_keys[row];
      if (std::exchange(bag_key_, key) == key && !sample_starts_.empty()) continue;
    }
    if (std::ssize(sample_starts_) == batch_size_) {
      rows_.append(records, std::exchange(taken, row), row);
      flush();
    }
    sample_starts_.push_back(rows_.rows + row - taken);
  }
  rows_.append(records, taken, records.rows);
}

void Batcher::add_sorted(const Records& records) {
  constexpr std::int64_t kRowsAtOnce = 4096;
  std::vector<std::int64_t> order(records.rows);
  std::iota(order.begin(), order.end(), 0);
  sort_by(records.sort_moments, order);
  sort_by(records.sort_texts, order);
  Records some(records.features.size());
  for (const std::int64_t row : order) {
    some.append(records, row, row + 1);
    if (some.rows < kRowsAtOnce) continue;
    add(some);
    some.clear();
  }
  add(some);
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
  for (const auto& [ids, starts, weights] : rows_.features) {
    const std::int64_t base = std::ssize(sparse.indices);
    for (const std::int64_t row : sample_starts_) *offset++ = base + starts[row];
    append_range(sparse.indices, ids, 0, std::ssize(ids));
    append_range(sparse.per_sample_weights, weights, 0, std::ssize(weights));
  }
  *offset = std::ssize(sparse.indices);
  pick_rows(rows_.labels, rows_.rows, sample_starts_, batch_.labels);
  pick_rows(rows_.dense, rows_.rows, sample_starts_, batch_.dense);
  pick_rows(rows_.timestamps, rows_.rows, sample_starts_, batch_.timestamps);
  writer_.append(batch_);
  rows_.clear();
  sample_starts_.clear();
}

}  // namespace embsim
