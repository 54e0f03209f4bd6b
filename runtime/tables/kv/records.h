#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "core/ops/key_value.h"
#include "core/portable/half.h"
#include "embsim/optimizer.h"
#include "embsim/view.h"
#include "runtime/tables/kv/tiers.h"

namespace embsim {

/// A keyed row away from its pool: its tag, its usage, its optimizer's state and its weights. Each
/// part is padded, so that a GPU moves records 16 bytes at a time.
struct RecordLayout {
  static constexpr int kMomentum1At = sizeof(TableKey) + sizeof(Usage);

  int momentum1_bytes() const { return state.momentum1 * size_of(DType::fp32); }
  int momentum2_bytes() const { return state.momentum2 * size_of(DType::fp32); }
  int weights_bytes() const { return dim * size_of(dtype); }
  /// The bytes that a row takes in a pool, where there is no padding.
  int bytes() const {
    return kMomentum1At + momentum1_bytes() + momentum2_bytes() + weights_bytes();
  }

  /// The size of a row as FBGEMM stores it, and the DRAM that FBGEMM counts for it.
  int bytes_in_store() const { return key_value_row_bytes(weights_bytes(), dtype, state); }
  std::int64_t bytes_in_dram() const { return dram_bytes_of_row(bytes_in_store()); }

  int momentum2_at() const { return kMomentum1At + padded_part(momentum1_bytes()); }
  int weights_at() const { return momentum2_at() + padded_part(momentum2_bytes()); }
  int padded_bytes() const { return weights_at() + padded_part(weights_bytes()); }

  int dim = 0;
  DType dtype = DType::fp32;
  StateWidths state{};
};

/// One record's bytes.
class Record {
 public:
  explicit Record(std::span<std::byte> bytes) : bytes_(bytes) {}

  TableKey tag() const { return get<TableKey>(0); }
  Usage usage() const { return get<Usage>(sizeof(TableKey)); }
  void set(const TableKey& tag) const { std::memcpy(bytes_.data(), &tag, sizeof(tag)); }
  void set(const Usage& usage) const {
    std::memcpy(&bytes_[sizeof(TableKey)], &usage, sizeof(usage));
  }
  float weight(const RecordLayout& layout, int column) const {
    const int at = layout.weights_at() + column * size_of(layout.dtype);
    if (layout.dtype == DType::fp32) return get<float>(at);
    return layout.dtype == DType::fp16 ? to_float(get<Half>(at)) : to_float(get<BFloat16>(at));
  }
  void invalidate() const { set(TableKey{tag().key, tag().table, 0}); }

  std::span<std::byte> bytes() const { return bytes_; }
  /// All of the record's bytes but its tag.
  std::span<std::byte> value() const { return bytes_.subspan(sizeof(TableKey)); }

  template <class T>
  T get(std::size_t at) const {
    T value;
    std::memcpy(&value, &bytes_[at], sizeof(value));
    return value;
  }

 private:
  std::span<std::byte> bytes_;
};

/// Cuts an array into consecutive pieces of at most so many elements.
template <class T>
std::vector<View<T>> chunks_of(View<T> all, std::int64_t most) {
  std::vector<View<T>> pieces;
  for (std::int64_t first = 0; first < all.size(); first += most)
    pieces.push_back(all.subview(first, std::min(most, all.size() - first)));
  return pieces;
}

/// Records end to end, on the host. New ones are zeros, and so not valid.
class Records {
 public:
  explicit Records(const RecordLayout& layout, std::int64_t count = 0)
      : record_bytes_(layout.padded_bytes()), bytes_(count * record_bytes_) {}

  /// How many records are worth moving at once, and take little enough memory.
  static std::int64_t chunk(const RecordLayout& layout) {
    return (1 << 20) / layout.padded_bytes();
  }

  std::int64_t size() const { return std::ssize(bytes_) / record_bytes_; }
  Record operator[](std::int64_t i) {
    return Record(std::span(bytes_).subspan(i * record_bytes_, record_bytes_));
  }
  void push_back(Record record) {
    bytes_.insert(bytes_.end(), record.bytes().begin(), record.bytes().end());
  }
  std::vector<std::byte>& bytes() { return bytes_; }
  /// All the records, until one is added.
  std::vector<Record> each() {
    std::vector<Record> records;
    records.reserve(size());
    for (std::int64_t i = 0; i < size(); ++i) records.push_back((*this)[i]);
    return records;
  }

 private:
  std::int64_t record_bytes_;
  std::vector<std::byte> bytes_;
};

}  // namespace embsim
