#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "core/portable/buckets.h"
#include "embsim/cache.h"
#include "runtime/tables/kv/row_pool.h"
#include "runtime/tables/kv/row_store.h"
#include "runtime/tables/raw_batch.h"

namespace embsim {

struct KeyedRowsConfig {
  std::vector<Buckets> tables;
  RecordLayout layout{};
  FreshRows fresh{};
};

/// The rows of key-value tables, wherever they are kept. A batch's rows are brought into a pool.
class KeyedRows {
 public:
  struct Scan {
    int table;
    bool whole = true;     ///< Whether records must have weights and state, beyond their usage.
    bool ordered = false;  ///< Whether rows come by bucket, and then by key.
  };
  /// A scan's visitor, which returns whether it changed the record. Invalidating a record erases
  /// its row.
  using Visit = std::function<bool(Record)>;
  using Ticket = std::shared_ptr<void>;

  KeyedRows(const Backend& backend, KeyedRowsConfig config)
      : config_(std::move(config)), pool_(backend, config_.layout, config_.fresh) {}
  virtual ~KeyedRows() = default;

  const KeyedRowsConfig& config() const { return config_; }
  /// The number of keys that have a row.
  std::int64_t size() const { return size_; }
  virtual CacheCounters cache_counters() const { return {}; }
  RowPool& pool() { return pool_; }

  /// Makes room for so many rows in all, where they would otherwise be moved as they grow.
  virtual void reserve(Stream& /*stream*/, std::int64_t /*rows*/) {}
  /// Starts to read a later batch's rows. The reading is dropped with the ticket.
  virtual Ticket prefetch(Stream& /*stream*/, const RawBatch& /*batch*/) { return {}; }
  /// Writes each key's slot, making the rows that are new. They stay until the next `admit`, `find`
  /// or `scan`. The ticket is that of this batch, or empty.
  virtual void admit(Stream& stream, const RawBatch& batch, Ticket ticket, View<Slot> slots) = 0;
  /// Writes each key's slot for a batch that only reads. An absent key gets `kNoSlot`, and nothing
  /// is counted.
  virtual void find(Stream& stream, const RawBatch& batch, View<Slot> slots) = 0;

  virtual void scan(Stream& stream, const Scan& scan, const Visit& visit) = 0;
  /// Adds rows of one table, whose keys must be distinct and absent.
  virtual void insert(Stream& stream, Records& records) = 0;

 protected:
  /// The slots that hold a table's rows, among those with these tags.
  static std::vector<Slot> slots_of(int table, View<const TableKey> tags) {
    std::vector<Slot> slots;
    for (Slot slot = 0; slot < tags.size(); ++slot) {
      if (tags[slot].valid != 0 && tags[slot].table == table) slots.push_back(slot);
    }
    return slots;
  }

  KeyedRowsConfig config_;
  RowPool pool_;
  std::int64_t size_ = 0;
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

}  // namespace embsim
