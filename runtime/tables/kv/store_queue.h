#pragma once

#include <future>
#include <memory>
#include <vector>

#include "runtime/tables/kv/row_store.h"

namespace embsim {

/// Reads and writes a store in the background, in the order asked. Once one job has failed, so does
/// every later one, since the store may have lost rows. A job's records must last until it is done.
class StoreQueue {
 public:
  using Done = std::shared_future<void>;

  StoreQueue(std::unique_ptr<RowStore> store, const RecordLayout& layout)
      : store_(std::move(store)), record_bytes_(layout.padded_bytes()) {}
  ~StoreQueue() {
    if (last_.valid()) last_.wait();
  }

  /// Fills each record by its tag, or invalidates it if the key is absent.
  Done read(std::span<std::byte> records) { return start(&RowStore::read, records, false); }
  /// Stores the valid records, and erases the keys of the others.
  Done write(std::span<std::byte> records) { return start(&RowStore::write, records, false); }
  /// Stores the valid records, and skips the others.
  Done write_valid(std::span<std::byte> records) { return start(&RowStore::write, records, true); }

  /// Waits for all jobs, and throws if one failed.
  RowStore& idle() {
    if (last_.valid()) last_.get();
    return *store_;
  }

 private:
  Done start(void (RowStore::*job)(std::span<const Record>), std::span<std::byte> records,
             bool only_valid) {
    // A future keeps its task, so the task lets go of the one before it.
    auto task = [this, job, records, only_valid, before = last_]() mutable {
      if (const Done earlier = std::move(before); earlier.valid()) earlier.get();
      std::vector<Record> each;
      each.reserve(records.size() / record_bytes_);
      for (std::size_t at = 0; at < records.size(); at += record_bytes_) {
        const Record record(records.subspan(at, record_bytes_));
        if (!only_valid || record.tag().valid != 0) each.push_back(record);
      }
      if (!each.empty()) (*store_.*job)(each);
    };
    last_ = std::async(std::launch::async, std::move(task));
    return last_;
  }

  std::unique_ptr<RowStore> store_;
  std::size_t record_bytes_;
  Done last_;
};

}  // namespace embsim
