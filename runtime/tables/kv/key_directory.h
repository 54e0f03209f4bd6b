#pragma once

#include <vector>

#include "core/id_numbering.h"
#include "core/ops/key_value.h"
#include "embsim/cache.h"

namespace embsim {

/// The linear ids of one table, from `first_id` on, stand for its keys from `first_key` on.
struct KeyRange {
  LinearId first_id;
  RawId first_key;
};

/// Says which key sits in which line of a key-value module's cache. The module asks with keys. A
/// replay asks with linear ids, as it does any directory, and gets the same lines.
class KeyDirectory final : public CacheDirectory {
 public:
  /// The cache is an LRU of 32 ways, without locks or passes. Only linear ids need the `ranges`.
  KeyDirectory(Stream& stream, const CacheConfig& config, std::vector<KeyRange> ranges = {});

  /// One step: gives lines to the misses among a batch's distinct keys, which are in the backend's
  /// memory. Returns each key's place, until the next call. `KeyPlacing` explains `table_bits`.
  View<const KeyPlace> admit(Stream& stream, View<const TableKey> keys, int table_bits);
  /// Finds the hits in the same way, and changes no line.
  View<const KeyPlace> find(Stream& stream, View<const TableKey> keys);
  /// Waits for the stream, and says which of these keys, on the host, have a line. A GPU sends back
  /// one bit for each.
  std::vector<bool> contains(Stream& stream, View<const TableKey> keys);
  /// Runs `drop_cached_rows` on a pool's tags and these lines. Waits, and returns how many rows
  /// went.
  std::int64_t drop(Stream& stream, View<const std::uint8_t> goes, TableKey* slot_tags);
  /// Takes each line's key from the rows that the lines really hold. A tag that is not valid frees
  /// its line.
  void follow(Stream& stream, View<const TableKey> tags);

 private:
  void do_prefetch(Stream& stream, const Pass& pass) override;
  void do_locate(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations) override;
  CacheCounters do_counters(Stream& /*stream*/) const override { return counts_; }

  /// Admits or finds the keys that linear ids stand for, and writes their lines if any are wanted.
  void place_ids(Stream& stream, ConstLinearIdView given, View<CacheLine> locations, bool admits);
  View<const KeyPlace> place(Stream& stream, View<const TableKey> keys, std::int64_t now,
                             int table_bits, std::uint32_t* hit_bits = nullptr);
  /// Counts a replay's batch. `ordinals` has the position in `places` of each lookup.
  void count(const std::vector<KeyPlace>& places, const std::vector<IdOrdinal>& ordinals);
  /// Numbers the keys' sets in the order that a sparse cache first uses them.
  std::vector<IdOrdinal> make_sets(Stream& stream, View<const TableKey> keys);
  void grow(Stream& stream, std::int64_t sets);

  std::vector<KeyRange> ranges_;
  std::int64_t steps_ = 0;
  CacheCounters counts_;  ///< Only the batches of a replay count here.
  IdNumbering used_sets_;
  Buffer<TableKey> tags_;  ///< The key in each line. `stamps_` has each line's last use.
  Buffer<std::int64_t> stamps_;
  Buffer<TableKey> keys_;
  Buffer<KeyPlace> places_;
  Buffer<std::uint32_t> hit_bits_{backend()};
  Buffer<std::int64_t> dropped_{backend(), 1};
};

}  // namespace embsim
