#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "core/ops/key_index.h"
#include "core/portable/buckets.h"
#include "runtime/tables/kv/row_pool.h"
#include "runtime/tables/kv/row_store.h"

namespace embsim {

struct KeyedRowsConfig {
  std::vector<Buckets> tables;
  RecordLayout layout{};
  FreshRows fresh{};
};

/// What a cache and its store have counted. Each key counts once a batch.
struct KeyCacheCounters {
  TierEvents tiers{};
  std::int64_t unplaced = 0;  ///< The misses that found no line.
};

/// The rows of key-value tables, wherever they are kept. A batch's rows are brought into a pool.
/// Batches are in the backend's memory.
class KeyedRows {
 public:
  using Visit = std::function<void(Record)>;
  using VisitHeader = std::function<void(const TableKey&, const Usage&)>;
  using Ticket = std::shared_ptr<void>;

  KeyedRows(const Backend& backend, KeyedRowsConfig config)
      : config_(std::move(config)), pool_(backend, config_.layout, config_.fresh) {}
  virtual ~KeyedRows() = default;

  const KeyedRowsConfig& config() const { return config_; }
  RowPool& pool() { return pool_; }

  /// The number of keys that have a row. Like `cache_counters`, it waits for queued batches.
  virtual std::int64_t size() const = 0;
  /// A bound on `size` that takes no wait.
  virtual std::int64_t most_rows() const = 0;
  virtual KeyCacheCounters cache_counters() { return {}; }

  /// Makes room for so many rows in all, where they would otherwise be moved as they grow.
  virtual void reserve(Stream& /*stream*/, std::int64_t /*rows*/) {}
  /// Starts to read a later batch's rows. The reading is dropped with the ticket.
  virtual Ticket prefetch(Stream& /*stream*/, const KeyBatch& /*batch*/) { return {}; }
  /// Writes each key's slot, making the new rows that the batch admits, and counts the lookups as
  /// of `now`, which may be `kUncounted`. The rows stay until the next `admit`, `find`, `scan` or
  /// `evict`. The ticket is that of this batch, or empty.
  virtual void admit(Stream& stream, const KeyBatch& batch, Ticket ticket, View<Slot> slots,
                     std::int64_t now) = 0;
  /// Writes each key's slot for a batch that only reads. An absent key gets `kNoSlot`, and nothing
  /// is counted.
  virtual void find(Stream& stream, const KeyBatch& batch, View<Slot> slots) = 0;

  /// Visits copies of a table's rows, by bucket and then by key.
  virtual void scan(Stream& stream, int table, const Visit& visit) = 0;
  /// Runs a round of eviction over all tables, and returns how many rows it removed.
  virtual std::int64_t evict(Stream& stream, const EvictionRound& round) = 0;
  /// Visits the header of each row that is not in the pool. Returns how many of the pool's first
  /// slots hold all other rows.
  virtual std::int64_t scan_outside_pool(Stream& /*stream*/, const VisitHeader& /*visit*/) {
    return pool_.size();
  }
  /// Removes the rows of these keys, which are on the host, distinct and present.
  virtual void erase(Stream& stream, std::span<const TableKey> keys) = 0;
  /// Adds rows of one table, whose keys must be distinct and absent. No ticket may be held.
  virtual void insert(Stream& stream, Records& records) = 0;

 protected:
  KeyedRowsConfig config_;
  RowPool pool_;
};

/// Makes rows that each keep a slot for good, which a hash table in the backend's memory finds.
std::unique_ptr<KeyedRows> make_resident_rows(Stream& stream, KeyedRowsConfig config);

/// Makes rows whose slots are the lines of an LRU cache, followed by a scratch pad for a batch's
/// rows that find no line. The store is read and written on other threads.
std::unique_ptr<KeyedRows> make_cached_rows(Stream& stream, KeyedRowsConfig config,
                                            std::int64_t sets, std::unique_ptr<RowStore> store);

/// A store with a hash map for each table and bucket. Threads share a large batch by whole buckets.
std::unique_ptr<RowStore> make_dram_store(const KeyedRowsConfig& config);

/// A store with a new database in `folder`, which lasts as long as the store. Throws if this build
/// lacks RocksDB.
std::unique_ptr<RowStore> make_rocksdb_store(const KeyedRowsConfig& config,
                                             const std::filesystem::path& folder,
                                             std::int64_t memory_bytes);

/// A store that keeps so many of the most recently used rows in memory, and the rest in `ssd`.
std::unique_ptr<RowStore> make_dram_ssd_store(const RecordLayout& layout, std::int64_t dram_rows,
                                              std::unique_ptr<RowStore> ssd);

}  // namespace embsim
