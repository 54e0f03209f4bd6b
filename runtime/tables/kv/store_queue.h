#pragma once

#include <future>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/tables/kv/row_store.h"

namespace embsim {

/// Reads and writes a store in the background, in the order asked. Once one job has failed, so does
/// every later one, since the store may have lost rows.
class StoreQueue {
 public:
  using Done = std::shared_future<void>;

  explicit StoreQueue(std::unique_ptr<RowStore> store) : store_(std::move(store)) {}
  ~StoreQueue() {
    if (last_.valid()) last_.wait();
  }

  Done read(std::shared_ptr<Records> records) { return start(&RowStore::read, std::move(records)); }
  void write(Records records) {
    start(&RowStore::write, std::make_shared<Records>(std::move(records)));
  }

  /// Waits for all jobs, and throws if one failed.
  RowStore& idle() {
    if (last_.valid()) last_.get();
    return *store_;
  }

  static std::vector<Record> each_of(Records& records) {
    std::vector<Record> each;
    each.reserve(records.size());
    for (std::int64_t i = 0; i < records.size(); ++i) each.push_back(records[i]);
    return each;
  }

 private:
  Done start(void (RowStore::*job)(std::span<const Record>), std::shared_ptr<Records> records) {
    // A future keeps its task, so the task lets go of what it holds.
    last_ = std::async(std::launch::async,
                       [this, job, before = last_, held = std::move(records)]() mutable {
                         const std::shared_ptr<Records> mine = std::move(held);
                         if (const Done earlier = std::move(before); earlier.valid()) earlier.get();
                         (*store_.*job)(each_of(*mine));
                       });
    return last_;
  }

  std::unique_ptr<RowStore> store_;
  Done last_;
};

}  // namespace embsim
