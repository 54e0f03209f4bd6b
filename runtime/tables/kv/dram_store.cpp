#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <future>
#include <thread>

#include "runtime/tables/kv/keyed_rows.h"

namespace embsim {
namespace {

constexpr std::size_t kRowsPerThread = 4096;

class DramStore final : public RowStore {
 public:
  explicit DramStore(const KeyedRowsConfig& config) : config_(config) {
    for (const Buckets& buckets : config.tables) shards_.emplace_back(buckets.count);
  }

  void read(std::span<const Record> records) override {
    for_each_record(records, [](Shard& shard, Record record) {
      const auto row = shard.find(record.tag().key);
      if (row == shard.end()) return record.invalidate();
      std::ranges::copy(row->second, record.value().begin());
    });
  }

  void write(std::span<const Record> records) override {
    for_each_record(records, [](Shard& shard, Record record) {
      if (record.tag().valid == 0) {
        shard.erase(record.tag().key);
      } else {
        shard[record.tag().key].assign(record.value().begin(), record.value().end());
      }
    });
  }

  void scan(int table, bool ordered, const std::function<void(Record)>& visit) override {
    Records copy(config_.layout, 1);
    for (Shard& shard : shards_[table]) {
      std::vector<RawId> keys;
      keys.reserve(shard.size());
      for (const auto& row : shard) keys.push_back(row.first);
      if (ordered) std::ranges::sort(keys);
      for (const RawId key : keys) {
        copy[0].set(TableKey{key, table, 1});
        std::ranges::copy(shard.at(key), copy[0].value().begin());
        visit(copy[0]);
      }
    }
  }

 private:
  using Shard = absl::flat_hash_map<RawId, std::vector<std::byte>>;

  /// Calls `job(its shard, a record)` for each record. Threads take whole shards, so none locks.
  template <class Job>
  void for_each_record(std::span<const Record> records, const Job& job) {
    const std::size_t cores = std::max(1U, std::thread::hardware_concurrency());
    const std::size_t threads = std::clamp<std::size_t>(records.size() / kRowsPerThread, 1, cores);
    const auto work = [&](std::size_t thread) {
      for (std::size_t i = 0; i < records.size(); ++i) {
        if ((places_[i].first + places_[i].second) % threads == thread)
          job(shards_[places_[i].first][places_[i].second], records[i]);
      }
    };
    places_.clear();
    for (const Record& record : records) {
      const TableKey tag = record.tag();
      places_.emplace_back(tag.table, config_.tables[tag.table].of(tag.key));
    }
    std::vector<std::future<void>> others;
    for (std::size_t thread = 1; thread < threads; ++thread)
      others.push_back(std::async(std::launch::async, work, thread));
    work(0);
    for (std::future<void>& other : others) other.get();
  }

  KeyedRowsConfig config_;
  std::vector<std::vector<Shard>> shards_;   ///< By table and bucket.
  std::vector<std::pair<int, int>> places_;  ///< The table and bucket of each record of a batch.
};

}  // namespace

std::unique_ptr<RowStore> make_dram_store(const KeyedRowsConfig& config) {
  return std::make_unique<DramStore>(config);
}

}  // namespace embsim
