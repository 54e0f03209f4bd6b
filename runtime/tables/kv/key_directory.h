#pragma once

#include <vector>

#include "core/id_numbering.h"
#include "core/ops/key_value.h"
#include "embsim/cache.h"
#include "runtime/tables/raw_batch.h"

namespace embsim {

/// A batch's keys, each once: by table, and then in the order that they first appear.
struct DistinctKeys {
  DistinctKeys(std::size_t tables, const std::vector<RawId>& keys, std::span<const IdRun> runs);

  /// Where a key is in `distinct`, or -1.
  IdOrdinal find(const TableKey& key) const {
    const IdOrdinal number = numberings[key.table].find(key.key);
    return number < 0 ? -1 : firsts[key.table] + number;
  }

  std::vector<IdNumbering> numberings;  ///< The numbers of each table's keys.
  std::vector<IdOrdinal> firsts;        ///< Where each table starts in `distinct`.
  std::vector<TableKey> distinct;
  std::vector<IdOrdinal> numbers;  ///< Where each of the batch's keys is in `distinct`.
};

/// The linear ids of one table, from `first_id` on, stand for its keys from `first_key` on.
struct KeyRange {
  LinearId first_id;
  RawId first_key;
};

/// Says which key sits in which line of a key-value module's cache. The module asks with keys. A
/// replay asks with linear ids, as it does any directory, and gets the same lines and counters.
class KeyDirectory final : public CacheDirectory {
 public:
  /// The cache is an LRU of 32 ways, without locks or passes. Only linear ids need the `ranges`.
  KeyDirectory(Stream& stream, const CacheConfig& config, std::vector<KeyRange> ranges = {});

  /// One step: gives lines to the batch's misses. Returns each distinct key's place.
  std::vector<KeyPlace> admit(Stream& stream, const DistinctKeys& batch);
  /// Finds the hits, and changes neither a line nor a counter.
  std::vector<KeyPlace> find(Stream& stream, const DistinctKeys& batch);
  /// Takes each line's key from the rows that the lines really hold. A tag that is not valid frees
  /// its line.
  void follow(Stream& stream, View<const TableKey> tags);
  /// The same totals as `counters` gives, without waiting for a stream.
  const CacheCounters& counts() const { return counts_; }

 private:
  void do_prefetch(Stream& stream, const Pass& pass) override;
  void do_locate(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations) override;
  CacheCounters do_counters(Stream& /*stream*/) const override { return counts_; }

  /// Admits or finds the keys that linear ids stand for, and writes their lines if any are wanted.
  void place_ids(Stream& stream, ConstLinearIdView given, View<CacheLine> locations, bool admits);
  std::vector<KeyPlace> place(Stream& stream, const std::vector<TableKey>& keys, std::int64_t now);
  /// Numbers the keys' sets in the order that a sparse cache first uses them.
  std::vector<IdOrdinal> make_sets(Stream& stream, const std::vector<TableKey>& keys);
  void grow(Stream& stream, std::int64_t sets);

  std::vector<KeyRange> ranges_;
  std::int64_t steps_ = 0;
  CacheCounters counts_;
  IdNumbering used_sets_;
  Buffer<TableKey> tags_;  ///< The key in each line. `stamps_` has each line's last use.
  Buffer<std::int64_t> stamps_;
  Buffer<TableKey> keys_;
  Buffer<KeyPlace> places_;
};

}  // namespace embsim
