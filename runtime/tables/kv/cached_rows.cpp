#include <algorithm>
#include <future>
#include <numeric>

#include "core/staging.h"
#include "runtime/tables/kv/key_directory.h"
#include "runtime/tables/kv/keyed_rows.h"

// A prefetch only reads: it asks the store for the rows that the cache lacks. Any row that leaves
// the pool before that batch's turn is handed to it as well as to the store, so it never has to ask
// again.

namespace embsim {
namespace {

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

 private:
  Done start(void (RowStore::*job)(std::span<const Record>), std::shared_ptr<Records> records) {
    // A future keeps its task, so the task lets go of what it holds.
    auto task = [this, job, before = last_, held = std::move(records)]() mutable {
      const std::shared_ptr<Records> mine = std::move(held);
      if (const Done earlier = std::move(before); earlier.valid()) earlier.get();
      std::vector<Record> each;
      each.reserve(mine->size());
      for (std::int64_t i = 0; i < mine->size(); ++i) each.push_back((*mine)[i]);
      (*store_.*job)(each);
    };
    last_ = std::async(std::launch::async, std::move(task));
    return last_;
  }

  std::unique_ptr<RowStore> store_;
  Done last_;
};

/// A batch between its prefetch and its turn.
struct Waiting : DistinctKeys {
  Waiting(Stream& stream, const KeyedRowsConfig& config, const RawBatch& batch)
      : DistinctKeys(config.tables.size(), to_host(stream, batch.ids()), batch.runs()),
        handed(config.layout) {}

  void hand_over(Record record) {
    const IdOrdinal number = find(record.tag());
    if (number < 0) return;
    sources[number] = {&handed, handed.size()};
    handed.push_back(record);
  }

  /// The newest copy of a distinct key's row that is not in the pool.
  Record newest(std::size_t number) const {
    return (*sources[number].first)[sources[number].second];
  }

  std::shared_ptr<Records> stored;
  StoreQueue::Done is_read;
  Records handed;
  std::vector<std::pair<Records*, std::int64_t>> sources;
};

class CachedRowsByKey final : public KeyedRows {
 public:
  CachedRowsByKey(Stream& stream, KeyedRowsConfig config, std::int64_t sets,
                  std::unique_ptr<RowStore> store)
      : KeyedRows(stream.backend(), std::move(config)),
        directory_(stream, {.sets = sets}),
        lines_(static_cast<Slot>(sets * kCacheWays)),
        store_(std::move(store)) {
    pool_.grow(stream, lines_);
  }

  Ticket prefetch(Stream& stream, const RawBatch& batch) override {
    const auto waiting = std::make_shared<Waiting>(stream, config_, batch);
    std::erase_if(waiting_, [](const auto& earlier) { return earlier.expired(); });
    waiting_.push_back(waiting);
    request_rows(stream, *waiting);
    return waiting;
  }

  void admit(Stream& stream, const RawBatch& batch, Ticket ticket, View<Slot> slots) override {
    if (!ticket) ticket = prefetch(stream, batch);
    Waiting& next = *static_cast<Waiting*>(ticket.get());
    next.is_read.get();

    const std::vector<KeyPlace> places = directory_.admit(stream, next);
    std::vector<Slot> leaving = empty_the_pad();
    std::vector<Slot> slot_of(places.size());
    for (std::size_t d = 0; d < places.size(); ++d) {
      slot_of[d] = places[d].line == kNotCached ? lines_ + pad_rows_++ : places[d].line;
      if (!places[d].hit && places[d].line != kNotCached) leaving.push_back(places[d].line);
    }
    try {
      write_back(stream, leaving);
      if (lines_ + std::int64_t{pad_rows_} > pool_.size())
        pool_.grow(stream, std::int64_t{lines_} + pad_rows_ + pad_rows_ / 4);
      fetch(stream, next, places, slot_of);
    } catch (...) {
      directory_.follow(stream, line_tags());  // Some rows did not reach their lines.
      throw;
    }

    for (IdOrdinal& number : next.numbers) number = slot_of[number];
    stream.copy(next.numbers, slots);
  }

  // Rows that are only in the store are copied into the pad, from which they never go back.
  void find(Stream& stream, const RawBatch& batch, View<Slot> slots) override {
    write_back(stream, empty_the_pad());
    Waiting wanted(stream, config_, batch);
    const std::vector<KeyPlace> places = request_rows(stream, wanted);
    wanted.is_read.get();
    Records found(config_.layout);
    std::vector<Slot> found_slots;
    std::vector<Slot> slot_of(places.size(), kNoSlot);
    for (std::size_t d = 0; d < places.size(); ++d) {
      if (places[d].hit) slot_of[d] = places[d].line;
      if (places[d].hit || wanted.newest(d).tag().valid == 0) continue;
      slot_of[d] = found_slots.emplace_back(lines_ + static_cast<Slot>(found.size()));
      found.push_back(wanted.newest(d));
    }
    pool_.grow(stream, lines_ + found.size());
    pool_.scatter(stream, found_slots, found);
    for (IdOrdinal& number : wanted.numbers) number = slot_of[number];
    stream.copy(wanted.numbers, slots);
  }

  void scan(Stream& stream, const Scan& scan, const Visit& visit) override {
    const std::vector<TableKey> tags = to_host(stream, line_tags());
    const std::vector<Slot> cached = slots_of(scan.table, tags);
    const std::vector chunks = chunks_of<const Slot>(cached, Records::chunk(config_.layout));
    write_back(stream, empty_the_pad());
    for (const View<const Slot> lines : chunks) {
      write_back(stream, lines);
      store_.idle();
    }

    bool any_changed = false;
    Records changed(config_.layout);
    const auto write_changed = [&] {
      store_.write(std::exchange(changed, Records(config_.layout)));
      store_.idle();
    };
    store_.idle().scan(scan.table, scan.ordered, [&](Record record) {
      if (!visit(record)) return;
      any_changed = true;
      size_ -= record.tag().valid == 0 ? 1 : 0;
      changed.push_back(record);
      if (changed.size() == Records::chunk(config_.layout)) write_changed();
    });
    if (!any_changed) return;
    write_changed();
    for (const View<const Slot> lines : chunks) reload(stream, lines, tags);
    directory_.follow(stream, line_tags());
    for (const auto& batch : still_waiting()) request_rows(stream, *batch);
  }

  CacheCounters cache_counters() const override { return directory_.counts(); }

  void insert(Stream& stream, Records& records) override {
    store_.idle();
    store_.write(records);
    size_ += records.size();
    for (const auto& batch : still_waiting()) request_rows(stream, *batch);
  }

 private:
  View<const TableKey> line_tags() const { return pool_.tags().view().subview(0, lines_); }

  std::vector<std::shared_ptr<Waiting>> still_waiting() const {
    std::vector<std::shared_ptr<Waiting>> batches;
    for (const std::weak_ptr<Waiting>& batch : waiting_) {
      if (!batch.expired()) batches.push_back(batch.lock());
    }
    return batches;
  }

  /// Returns where each distinct key is now.
  std::vector<KeyPlace> request_rows(Stream& stream, Waiting& batch) {
    std::vector<KeyPlace> places = directory_.find(stream, batch);
    batch.stored = std::make_shared<Records>(config_.layout,
                                             std::ranges::count(places, false, &KeyPlace::hit));
    batch.handed.resize(0);
    batch.sources.assign(places.size(), {});
    std::int64_t asked = 0;
    for (std::size_t d = 0; d < places.size(); ++d) {
      if (places[d].hit) continue;
      (*batch.stored)[asked].set(batch.distinct[d]);
      batch.sources[d] = {batch.stored.get(), asked++};
    }
    batch.is_read = store_.read(batch.stored);
    return places;
  }

  /// Returns the slots that it had.
  std::vector<Slot> empty_the_pad() {
    std::vector<Slot> slots(std::exchange(pad_rows_, 0));
    std::iota(slots.begin(), slots.end(), lines_);
    return slots;
  }

  /// There is no dirty bit, since even a lookup changes a row's usage.
  void write_back(Stream& stream, View<const Slot> slots) {
    Records records = pool_.gather(stream, slots);
    const auto waiting = still_waiting();
    std::int64_t valid = 0;
    for (std::int64_t i = 0; i < records.size(); ++i) {
      if (records[i].tag().valid == 0) continue;
      for (const auto& batch : waiting) batch->hand_over(records[i]);
      if (valid++ < i) records[valid - 1].assign(records[i]);
    }
    records.resize(valid);
    if (valid > 0) store_.write(std::move(records));
  }

  void fetch(Stream& stream, const Waiting& batch, const std::vector<KeyPlace>& places,
             const std::vector<Slot>& slot_of) {
    Records found(config_.layout);
    std::vector<Slot> found_slots;
    std::vector<std::vector<RawId>> new_keys(config_.tables.size());
    std::vector<std::vector<Slot>> new_slots(config_.tables.size());
    for (std::size_t d = 0; d < places.size(); ++d) {
      if (places[d].hit) continue;
      if (const Record record = batch.newest(d); record.tag().valid != 0) {
        found.push_back(record);
        found_slots.push_back(slot_of[d]);
      } else {
        new_keys[batch.distinct[d].table].push_back(batch.distinct[d].key);
        new_slots[batch.distinct[d].table].push_back(slot_of[d]);
        ++size_;
      }
    }
    pool_.scatter(stream, found_slots, found);
    for (int t = 0; t < std::ssize(new_keys); ++t)
      pool_.start(stream, t, fresh_keys_.assign(stream, new_keys[t]),
                  fresh_slots_.assign(stream, new_slots[t]));
  }

  /// Reads these lines from the store again. Those whose rows are gone become free.
  void reload(Stream& stream, View<const Slot> lines, const std::vector<TableKey>& tags) {
    const auto records = std::make_shared<Records>(config_.layout, lines.size());
    for (std::int64_t i = 0; i < lines.size(); ++i) (*records)[i].set(tags[lines[i]]);
    store_.read(records).get();
    pool_.scatter(stream, lines, *records);
  }

  KeyDirectory directory_;
  Slot lines_;
  Slot pad_rows_ = 0;  ///< They are written back when the pad is next needed.
  StoreQueue store_;
  std::vector<std::weak_ptr<Waiting>> waiting_;
  RawIdBuffer fresh_keys_{pool_.backend()};
  Buffer<Slot> fresh_slots_{pool_.backend()};
};

}  // namespace

std::unique_ptr<KeyedRows> make_cached_rows(Stream& stream, KeyedRowsConfig config,
                                            std::int64_t sets, std::unique_ptr<RowStore> store) {
  return std::make_unique<CachedRowsByKey>(stream, std::move(config), sets, std::move(store));
}

}  // namespace embsim
