#pragma once

#include <cstdint>

#include "core/ops/key_value.h"
#include "core/portable/cached_rows.h"
#include "runtime/tables/kv/records.h"

namespace embsim {

/// How new rows are drawn.
struct FreshRows {
  std::vector<std::uint64_t> seeds;  ///< By table.
  float range = 0;
  int first_column = 0;
  std::vector<std::uint64_t> rounding_seeds{};  ///< The module's `table_seeds`, if it has them.
};

/// Keyed rows by slot, in a backend's memory. Forward and backward take them for one dense table.
class RowPool {
 public:
  RowPool(const Backend& backend, const RecordLayout& layout, FreshRows fresh)
      : backend_(backend), layout_(layout), fresh_(std::move(fresh)) {}

  const Backend& backend() const { return backend_; }
  std::int64_t size() const { return size_; }
  /// Grows the pool to so many slots. Rows are kept, and the new slots are not valid.
  void grow(Stream& stream, std::int64_t size);
  /// Makes room for the headers of so many slots, ahead of their rows. Returns all tags.
  View<TableKey> reserve_headers(Stream& stream, std::int64_t size);
  /// Whether so many rows are few enough to allocate for a batch that may not need them.
  bool can_spare(std::int64_t rows) const;

  TrainedTable table() const;
  /// Each slot's table and key, by which `tbe_backward` seeds its rounding.
  CachedRows identities() const {
    return {.tags = tags_.data(), .table_seeds = rounding_seeds_.data()};
  }
  View<TableKey> tags() const { return tags_.view().subview(0, size_); }
  RowHeaders headers() const { return {tags_.data(), usage_.data()}; }

  // These take and give views of the backend's memory.

  /// Draws the first weights of rows that have their headers. Any `kNoSlot` is skipped.
  void start(Stream& stream, View<const Slot> slots);
  /// Runs `move_records` on the pool's arrays.
  void move(Stream& stream, RecordMoves moves);
  /// Returns for each of the first `slots` slots whether a round of eviction removes its row.
  View<const std::uint8_t> select_evicted(Stream& stream, const EvictionRound& round,
                                          std::int64_t slots);

  /// Waits, and returns how many rows in the first `slots` slots have a count up to `most_count`.
  std::int64_t count_rows(Stream& stream, std::int64_t slots, std::int64_t most_count) const;

  // These three take the host's memory.

  /// Returns for each of the first `slots` slots whether its row is that of one of the keys.
  View<const std::uint8_t> select_keys(Stream& stream, std::span<const TableKey> keys,
                                       std::int64_t slots);
  Records gather(Stream& stream, View<const Slot> slots);
  void scatter(Stream& stream, View<const Slot> slots, Records& records);

 private:
  void move_staged(Stream& stream, RecordMoves::Direction direction, View<const Slot> slots,
                   Records& records);

  const Backend& backend_;
  RecordLayout layout_;
  FreshRows fresh_;
  std::int64_t size_ = 0;
  /// Those of `fresh_`, from the first slot on.
  Buffer<std::uint64_t> seeds_{backend_}, rounding_seeds_{backend_};
  Buffer<TableKey> tags_{backend_};
  Buffer<Usage> usage_{backend_};
  Buffer<float> momentum1_{backend_}, momentum2_{backend_};
  Buffer<std::byte> weights_{backend_};
  Buffer<std::uint8_t> goes_{backend_};
  Buffer<Slot> staged_slots_{backend_};
  Buffer<std::byte> staged_records_{backend_};
};

}  // namespace embsim
