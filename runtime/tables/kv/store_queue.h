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

  bool follows_misses() const { return store_->follows_misses(); }

  /// Fills each record by its tag, or invalidates it if the key is absent.
  Done read(std::span<std::byte> records) {
    return start([this, records] { store_->read(split(records)); });
  }
  /// Stores the valid records, and erases the keys of the others.
  Done write(std::span<std::byte> records) {
    return start([this, records] {
      if (!records.empty()) store_->write(split(records));
    });
  }
  /// Runs `RowStore::take_turn`, with those of the records that are valid.
  Done take_turn(std::span<std::byte> records, std::span<const TableKey> missed) {
    return start([this, records, missed] {
      std::vector<Record> departed = split(records);
      std::erase_if(departed, [](Record record) { return record.tag().valid == 0; });
      store_->take_turn(departed, missed);
    });
  }

  /// Waits for all jobs, and throws if one failed.
  RowStore& idle() {
    if (last_.valid()) last_.get();
    return *store_;
  }

 private:
  std::vector<Record> split(std::span<std::byte> records) const {
    std::vector<Record> each;
    each.reserve(records.size() / record_bytes_);
    for (std::size_t at = 0; at < records.size(); at += record_bytes_)
      each.emplace_back(records.subspan(at, record_bytes_));
    return each;
  }

  template <class Job>
  Done start(const Job& job) {
    // A future keeps its task, so the task lets go of the one before it.
    auto task = [job, before = last_]() mutable {
      if (const Done earlier = std::move(before); earlier.valid()) earlier.get();
      job();
    };
    last_ = std::async(std::launch::async, std::move(task));
    return last_;
  }

  std::unique_ptr<RowStore> store_;
  std::size_t record_bytes_;
  Done last_;
};

}  // namespace embsim
