#pragma once

#include <functional>
#include <span>

#include "runtime/tables/kv/records.h"
#include "runtime/tables/kv/tiers.h"

namespace embsim {

/// Keyed rows on the host, below a cache. One thread calls at a time.
class RowStore {
 public:
  virtual ~RowStore() = default;

  /// Fills each record by its tag, or invalidates it if the key is absent.
  virtual void read(std::span<const Record> records) = 0;
  /// Stores each record under its key. A record that is not valid erases its key.
  virtual void write(std::span<const Record> records) = 0;
  /// Visits copies of a table's rows: if `ordered`, by bucket and then by key. The visitor may
  /// write to the keys that it has seen.
  virtual void scan(int table, bool ordered, const std::function<void(Record)>& visit) = 0;

  /// Takes one turn of the cache above: stores the valid rows that have left it, and notes the keys
  /// that it has missed. This alone moves rows between a store's tiers, and counts. So neither
  /// depends on how early a prefetch has read the rows.
  virtual void take_turn(std::span<const Record> departed, std::span<const TableKey> /*missed*/) {
    if (!departed.empty()) write(departed);
    events_.written_back += std::ssize(departed);
  }
  /// Whether `take_turn` needs the missed keys. If not, it may be given none.
  virtual bool follows_misses() const { return false; }
  /// What the turns have done in the store. The cache adds its lookups, misses and new rows.
  const TierEvents& events() const { return events_; }

 protected:
  TierEvents events_;
};

}  // namespace embsim
