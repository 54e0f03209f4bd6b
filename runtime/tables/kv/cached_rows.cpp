#include <algorithm>
#include <limits>
#include <numeric>

#include "core/id_numbering.h"
#include "core/ops/operator_table.h"
#include "core/ops/preconditions.h"
#include "core/staging.h"
#include "runtime/tables/kv/keyed_rows.h"
#include "runtime/tables/kv/store_queue.h"

// A prefetch only reads: it asks the store for the rows that the cache lacks. Any row that leaves
// the pool before that batch's turn is handed to it as well as to the store, so it never has to ask
// again.

namespace embsim {
namespace {

/// A batch between its prefetch and its turn.
struct Waiting {
  Waiting(const KeyedRowsConfig& config, const std::vector<RawId>& keys,
          std::span<const IdRun> runs)
      : numberings(config.tables.size()), numbers(keys.size()), handed(config.layout) {
    for (const auto [table, first, count] : runs)
      numberings[table].number({keys.data() + first, count}, numbers.data() + first);
    for (int table = 0; table < std::ssize(numberings); ++table) {
      firsts.push_back(static_cast<IdOrdinal>(distinct.size()));
      for (const RawId key : numberings[table].ids()) distinct.push_back({key, table, 1});
    }
    for (const auto [table, first, count] : runs) {
      for (IdOrdinal& number : std::span(numbers).subspan(first, count)) number += firsts[table];
    }
  }

  void hand_over(Record record) {
    const TableKey tag = record.tag();
    const IdOrdinal number = numberings[tag.table].find(tag.key);
    if (number < 0) return;
    sources[firsts[tag.table] + number] = {&handed, handed.size()};
    handed.push_back(record);
  }

  /// The newest copy of a distinct key's row that is not in the pool.
  Record newest(std::size_t number) const {
    return (*sources[number].first)[sources[number].second];
  }

  std::vector<IdNumbering> numberings;  ///< By table.
  std::vector<IdOrdinal> firsts;        ///< Where each table starts in `distinct`.
  std::vector<TableKey> distinct;
  std::vector<IdOrdinal> numbers;  ///< Where each key is in `distinct`.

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
        lines_(static_cast<Slot>(sets * kCacheWays)),
        store_(std::move(store)),
        stamps_(stream.backend(), lines_),
        keys_(stream.backend()),
        places_(stream.backend()),
        fresh_keys_(stream.backend()),
        fresh_slots_(stream.backend()) {
    pool_.grow(stream, lines_);
    stream.fill(stamps_.view(), 0);
  }

  Ticket prefetch(Stream& stream, const KeyBatch& batch) override {
    const auto waiting =
        std::make_shared<Waiting>(config_, to_host(stream, batch.keys), batch.runs);
    std::erase_if(waiting_,
                  [](const std::weak_ptr<Waiting>& earlier) { return earlier.expired(); });
    waiting_.push_back(waiting);
    request_rows(stream, *waiting);
    return waiting;
  }

  void admit(Stream& stream, const KeyBatch& batch, Ticket ticket, View<Slot> slots) override {
    if (!ticket) ticket = prefetch(stream, batch);
    Waiting& next = *static_cast<Waiting*>(ticket.get());
    next.is_read.get();

    const std::vector<KeyPlace> places = place(stream, next.distinct, ++clock_);
    std::vector<Slot> leaving = empty_the_pad();
    std::vector<Slot> slot_of(places.size());
    for (std::size_t d = 0; d < places.size(); ++d) {
      slot_of[d] = places[d].line == kNotCached ? lines_ + pad_rows_++ : places[d].line;
      if (!places[d].hit && places[d].line != kNotCached) leaving.push_back(places[d].line);
    }
    write_back(stream, leaving);
    if (lines_ + std::int64_t{pad_rows_} > pool_.size())
      pool_.grow(stream, std::int64_t{lines_} + pad_rows_ + pad_rows_ / 4);
    fetch(stream, next, places, slot_of);

    for (IdOrdinal& number : next.numbers) number = slot_of[number];
    stream.copy(next.numbers, slots);
  }

  // Rows that are only in the store are copied into the pad, from which they never go back.
  void find(Stream& stream, const KeyBatch& batch, View<Slot> slots) override {
    write_back(stream, empty_the_pad());
    Waiting wanted(config_, to_host(stream, batch.keys), batch.runs);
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
    std::vector<TableKey> tags = pool_.tags().to_host(stream);
    std::vector<Slot> cached;
    for (Slot line = 0; line < lines_; ++line) {
      if (tags[line].valid != 0 && tags[line].table == scan.table) cached.push_back(line);
    }
    write_back(stream, empty_the_pad());
    in_chunks(cached, [&](View<const Slot> lines) {
      write_back(stream, lines);
      store_.idle();
    });

    bool any_changed = false;
    Records changed(config_.layout);
    const auto write_changed = [&] {
      store_.write(std::exchange(changed, Records(config_.layout)));
      store_.idle();
    };
    store_.idle().scan(scan.table, scan.ordered, [&](Record record) {
      if (!visit(record)) return;
      any_changed = true;
      counts_.rows -= record.tag().valid == 0 ? 1 : 0;
      changed.push_back(record);
      if (changed.size() == Records::chunk(config_.layout)) write_changed();
    });
    if (!any_changed) return;
    write_changed();
    reload(stream, cached, tags);
    for (const auto& batch : still_waiting()) request_rows(stream, *batch);
  }

  void insert(Stream& stream, Records& records) override {
    store_.idle();
    store_.write(records);
    counts_.rows += records.size();
    for (const auto& batch : still_waiting()) request_rows(stream, *batch);
  }

 private:
  std::vector<KeyPlace> place(Stream& stream, const std::vector<TableKey>& keys, std::int64_t now) {
    if (keys.empty()) return {};
    implementation(stream, &OperatorTable::kv_cache_populate, "kv_cache_populate")(
        stream, {keys_.assign(stream, keys), pool_.tags().view().subview(0, lines_), stamps_.view(),
                 now, places_.resize(std::ssize(keys))});
    return places_.to_host(stream);
  }

  std::vector<std::shared_ptr<Waiting>> still_waiting() const {
    std::vector<std::shared_ptr<Waiting>> batches;
    for (const std::weak_ptr<Waiting>& batch : waiting_) {
      if (!batch.expired()) batches.push_back(batch.lock());
    }
    return batches;
  }

  /// Returns where each distinct key is now.
  std::vector<KeyPlace> request_rows(Stream& stream, Waiting& batch) {
    std::vector<KeyPlace> places = place(stream, batch.distinct, 0);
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
        ++counts_.rows;
      }
      ++counts_.distinct_misses;
    }
    pool_.scatter(stream, found_slots, found);
    for (int t = 0; t < std::ssize(new_keys); ++t)
      pool_.start(stream, t, fresh_keys_.assign(stream, new_keys[t]),
                  fresh_slots_.assign(stream, new_slots[t]));
    counts_.distinct_lookups += std::ssize(places);
    counts_.scratch_rows += pad_rows_;
  }

  /// Reads these lines from the store again. Those whose rows are gone become free.
  void reload(Stream& stream, const std::vector<Slot>& cached, const std::vector<TableKey>& tags) {
    std::vector<std::int64_t> stamps = stamps_.to_host(stream);
    in_chunks(cached, [&](View<const Slot> lines) {
      const auto records = std::make_shared<Records>(config_.layout, lines.size());
      for (std::int64_t i = 0; i < lines.size(); ++i) (*records)[i].set(tags[lines[i]]);
      store_.read(records).get();
      pool_.scatter(stream, lines, *records);
      for (std::int64_t i = 0; i < lines.size(); ++i) stamps[lines[i]] *= (*records)[i].tag().valid;
    });
    stamps_.assign(stream, stamps);
  }

  void in_chunks(View<const Slot> slots, const std::function<void(View<const Slot>)>& use) const {
    const std::int64_t chunk = Records::chunk(config_.layout);
    for (std::int64_t first = 0; first < slots.size(); first += chunk)
      use(slots.subview(first, std::min(chunk, slots.size() - first)));
  }

  Slot lines_;
  Slot pad_rows_ = 0;  ///< They are written back when the pad is next needed.
  std::int64_t clock_ = 0;
  StoreQueue store_;
  std::vector<std::weak_ptr<Waiting>> waiting_;
  Buffer<std::int64_t> stamps_;
  Buffer<TableKey> keys_;
  Buffer<KeyPlace> places_;
  Buffer<RawId> fresh_keys_;
  Buffer<Slot> fresh_slots_;
};

}  // namespace

std::unique_ptr<KeyedRows> make_cached_rows(Stream& stream, KeyedRowsConfig config,
                                            std::int64_t sets, std::unique_ptr<RowStore> store) {
  // Half of the slots are left for the pad.
  require_count(sets, std::numeric_limits<Slot>::max() / 2 / kCacheWays, "cache_sets");
  return std::make_unique<CachedRowsByKey>(stream, std::move(config), sets, std::move(store));
}

}  // namespace embsim
