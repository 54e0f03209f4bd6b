#pragma once

#include <functional>
#include <span>

#include "runtime/tables/kv/records.h"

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
};

}  // namespace embsim
