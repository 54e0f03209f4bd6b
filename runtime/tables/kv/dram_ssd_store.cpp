#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <list>
#include <utility>

#include "runtime/tables/kv/keyed_rows.h"

// DRAM is a cache of the store on the SSD, as in FBGEMM's DRAM_SSD backend. A row that leaves HBM
// is written to DRAM alone, and a row that HBM gets from the SSD is copied into DRAM too. When DRAM
// is full, it hands its least recently used row down to the SSD. DRAM has the newest copy of each
// row that it holds, and the SSD may have an older one.

namespace embsim {
namespace {

constexpr std::size_t kMostBatchesAhead = 16;

using RowName = std::pair<int, RawId>;

RowName name_of_tag(const TableKey& tag) { return {tag.table, tag.key}; }
RowName name_in(Record record) { return name_of_tag(record.tag()); }

class DramSsdStore final : public RowStore {
 public:
  DramSsdStore(const RecordLayout& layout, std::int64_t dram_rows, std::unique_ptr<RowStore> ssd)
      : layout_(layout), dram_rows_(dram_rows), ssd_(std::move(ssd)) {}

  void read(std::span<const Record> records) override {
    std::vector<Record> others;
    for (const Record record : records) {
      if (const auto place = places_.find(name_in(record)); place != places_.end()) {
        std::ranges::copy(*place->second, record.bytes().begin());
      } else {
        others.push_back(record);
      }
    }
    ssd_->read(others);
    // Evaluation, and batches that are dropped, leave reads behind that no turn takes.
    if (read_ahead_.size() > kMostBatchesAhead * records.size()) read_ahead_.clear();
    for (const Record record : others)
      read_ahead_[name_in(record)].assign(record.bytes().begin(), record.bytes().end());
  }

  // A checkpoint or a round of eviction leaves each row in its tier.
  void write(std::span<const Record> records) override {
    std::vector<Record> others;
    for (const Record record : records) {
      read_ahead_.erase(name_in(record));
      const auto place = places_.find(name_in(record));
      if (place == places_.end() || record.tag().valid == 0) others.push_back(record);
      if (place == places_.end()) continue;
      if (record.tag().valid != 0) {
        std::ranges::copy(record.bytes(), place->second->begin());
      } else {
        rows_.erase(place->second);
        places_.erase(place);
      }
    }
    ssd_->write(others);
  }

  void scan(int table, bool ordered, const std::function<void(Record)>& visit) override {
    std::vector<Record> in_dram;
    for (Row& row : rows_) {
      if (Record(row).tag().table == table) in_dram.emplace_back(row);
    }
    if (ordered) {  // Only the SSD can give the order, so it gets a copy of every row.
      for (const auto some : chunks_of<const Record>(in_dram, Records::chunk(layout_)))
        ssd_->write({some.data(), some.data() + some.size()});
      return ssd_->scan(table, ordered, visit);
    }
    ssd_->scan(table, ordered, [&](Record record) {
      if (!places_.contains(name_in(record))) visit(record);
    });
    Records copy(layout_, 1);
    for (const Record record : in_dram) {
      std::ranges::copy(record.bytes(), copy.bytes().begin());
      visit(copy[0]);
    }
  }

  // A batch's rows have no order of their own, so DRAM takes them by table and key.
  void take_turn(std::span<const Record> departed, std::span<const TableKey> missed) override {
    std::vector<Record> leaving(departed.begin(), departed.end());
    std::ranges::sort(leaving, {}, name_in);
    put_in_dram(leaving);
    events_.written_back += std::ssize(leaving);

    std::vector<TableKey> wanted(missed.begin(), missed.end());
    std::ranges::sort(wanted, {}, name_of_tag);
    std::erase_if(wanted,
                  [this](const TableKey& tag) { return refresh(name_of_tag(tag)) != nullptr; });
    Records asked(layout_, std::ssize(wanted));
    std::vector<Record> unread;
    for (std::int64_t i = 0; i < asked.size(); ++i) {
      if (const auto read = read_ahead_.extract(name_of_tag(wanted[i]))) {
        std::ranges::copy(read.mapped(), asked[i].bytes().begin());
      } else {
        unread.emplace_back(asked[i]).set(wanted[i]);
      }
    }
    ssd_->read(unread);
    std::vector<Record> found = asked.each();
    std::erase_if(found, [](Record record) { return record.tag().valid == 0; });
    put_in_dram(found);
    events_.ssd_hits += std::ssize(found);
  }

  bool follows_misses() const override { return true; }

 private:
  using Row = std::vector<std::byte>;

  /// Makes a row the most recently used one and returns it, or returns null if DRAM lacks it.
  Row* refresh(const RowName& name) {
    const auto place = places_.find(name);
    if (place == places_.end()) return nullptr;
    rows_.splice(rows_.end(), rows_, place->second);
    return &rows_.back();
  }

  void put_in_dram(const std::vector<Record>& records) {
    Records demoted(layout_);
    for (const Record record : records) {
      read_ahead_.erase(name_in(record));
      if (refresh(name_in(record)) == nullptr) {
        if (std::ssize(rows_) < dram_rows_) {
          rows_.emplace_back(record.bytes().size());
        } else {
          const Record oldest(rows_.front());
          demoted.push_back(oldest);
          places_.erase(name_in(oldest));
          rows_.splice(rows_.end(), rows_, rows_.begin());
        }
        places_[name_in(record)] = std::prev(rows_.end());
      }
      std::ranges::copy(record.bytes(), rows_.back().begin());
    }
    ssd_->write(demoted.each());
    events_.dram_writes += std::ssize(records);
    events_.demoted += demoted.size();
  }

  RecordLayout layout_;
  std::int64_t dram_rows_;
  std::unique_ptr<RowStore> ssd_;
  std::list<Row> rows_;  ///< The records in DRAM, from the least recently used on.
  absl::flat_hash_map<RowName, std::list<Row>::iterator> places_;
  /// What the SSD gave for batches whose turn is yet to come, so that it need not be asked twice.
  absl::flat_hash_map<RowName, Row> read_ahead_;
};

}  // namespace

std::unique_ptr<RowStore> make_dram_ssd_store(const RecordLayout& layout, std::int64_t dram_rows,
                                              std::unique_ptr<RowStore> ssd) {
  return std::make_unique<DramSsdStore>(layout, dram_rows, std::move(ssd));
}

}  // namespace embsim
