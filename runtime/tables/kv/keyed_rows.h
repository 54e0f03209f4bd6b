#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/portable/buckets.h"
#include "embsim/cache.h"
#include "runtime/tables/kv/row_pool.h"
#include "runtime/tables/kv/row_store.h"
#include "runtime/tables/raw_batch.h"

namespace embsim {

/// The keys are in the host's memory or the backend's, and the runs cover them.
struct KeyBatch {
  View<const RawId> keys;
  std::span<const IdRun> runs;
};

struct KeyedRowsConfig {
  std::vector<Buckets> tables;
  RecordLayout layout{};
  FreshRows fresh{};
};

/// The rows of key-value tables, wherever they are kept. A batch's are brought into a pool.
class KeyedRows {
 public:
  struct Scan {
    int table;
    bool whole = true;     ///< Otherwise, records may end after their usage.
    bool ordered = false;  ///< By bucket, and then by key.
  };
  /// Returns whether it changed the record. To erase a row, it invalidates it.
  using Visit = std::function<bool(Record)>;
  using Ticket = std::shared_ptr<void>;

  KeyedRows(const Backend& backend, KeyedRowsConfig config)
      : config_(std::move(config)), pool_(backend, config_.layout, config_.fresh) {}
  KeyedRows(const KeyedRows&) = delete;
  KeyedRows& operator=(const KeyedRows&) = delete;
  virtual ~KeyedRows() = default;

  const KeyedRowsConfig& config() const { return config_; }
  /// The keys that have a row.
  std::int64_t size() const { return size_; }
  virtual CacheCounters cache_counters() const { return {}; }
  RowPool& pool() { return pool_; }

  /// Makes room for so many rows in all, where they would otherwise be moved as they grow.
  virtual void reserve(Stream& /*stream*/, std::int64_t /*rows*/) {}
  /// Starts to read a later batch's rows. The reading is dropped with the ticket.
  virtual Ticket prefetch(Stream& /*stream*/, const KeyBatch& /*batch*/) { return {}; }
  /// Writes each key's slot, making the rows that are new. They stay until the next `admit`, `find`
  /// or `scan`. The ticket is that of this batch, or empty.
  virtual void admit(Stream& stream, const KeyBatch& batch, Ticket ticket, View<Slot> slots) = 0;
  /// The same for a batch that only reads. An absent key gets `kNoSlot`, and nothing is counted.
  virtual void find(Stream& stream, const KeyBatch& batch, View<Slot> slots) = 0;

  virtual void scan(Stream& stream, const Scan& scan, const Visit& visit) = 0;
  /// Rows of one table whose keys are distinct and absent.
  virtual void insert(Stream& stream, Records& records) = 0;

 protected:
  KeyedRowsConfig config_;
  RowPool pool_;
  std::int64_t size_ = 0;
};

/// Every row has a slot for good, which a hash table in the backend's memory finds.
std::unique_ptr<KeyedRows> make_resident_rows(Stream& stream, KeyedRowsConfig config);

/// The slots are the lines of an LRU cache, and after them a scratch pad for a batch's rows that
/// find no line. The store is read and written on other threads.
std::unique_ptr<KeyedRows> make_cached_rows(Stream& stream, KeyedRowsConfig config,
                                            std::int64_t sets, std::unique_ptr<RowStore> store);

}  // namespace embsim
