#include <algorithm>
#include <chrono>

#include "core/ops/operator_table.h"
#include "core/staging.h"
#include "runtime/tables/kv/cached_eviction.h"
#include "runtime/tables/kv/key_directory.h"

// A prefetch only reads. It finds the batch's distinct keys and their misses on the backend, waits
// once to learn the misses, and asks the store for those rows. At its turn the batch takes lines,
// and swaps records through pinned memory, with no wait for the backend.
//
// Rows that leave the pool are handed to every waiting batch as well as to the store, so a batch
// never has to ask again. It loads what the store gave it and then each later departure, in order,
// so the newest copy of a row lands last. On a GPU the store gets a departure after the next
// prefetch's wait, when the records are known to be complete.

namespace embsim {
namespace {

/// A waiting batch that is handed more departures than this drops them, and asks the store again.
constexpr std::size_t kMostArrivals = 8;

/// A large cache starts with a pad, since growing one later copies the whole cache.
constexpr std::int64_t kLinesForEachPadRow = 16;

/// What a batch's turn did.
struct TurnCounts {
  MissCounts missed;
  std::int64_t created = 0;
  std::int64_t unknown = 0;  ///< The misses that had no row, if those are not the rows created.
};

/// Records in pinned memory, on their way from the store to the pool or back.
struct Transfer {
  explicit Transfer(const Backend& backend)
      : memory(backend, 0, Residence::host),
        counts(backend, 1, Residence::host),
        missed(backend, 0, Residence::host),
        ordinals(backend) {}

  View<std::byte> records() const { return memory.view().subview(0, bytes); }
  std::span<std::byte> on_host() const { return {memory.data(), static_cast<std::size_t>(bytes)}; }
  bool is_with_store() const {
    return job.valid() && job.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  }

  Buffer<std::byte> memory;  ///< Never shrinks, so its size is what it can hold.
  std::int64_t bytes = 0;
  Buffer<TurnCounts> counts;  ///< For a departure, the counts of the turn that caused it.
  Buffer<TableKey> missed;    ///< Starts with that turn's misses, if the store follows them.
  bool admitted_all = true;   ///< Whether that turn gave a row to each key that had none.
  Buffer<Slot> ordinals;      ///< Scratch: where each record's key is among a batch's.
  StoreQueue::Done job;
};

using Transfers = std::vector<std::shared_ptr<Transfer>>;

/// A batch between its prefetch and its turn.
struct Waiting {
  explicit Waiting(Stream& stream)
      : index(implementation(stream, &OperatorTable::make_key_index, "key_index")(stream)),
        ordinals(stream.backend()),
        tags(stream.backend()),
        lookups(stream.backend()) {}

  /// Numbers the batch's distinct keys: in an empty index, slots count up from 0.
  void take(Stream& stream, const KeyBatch& batch) {
    arrivals.clear();
    const bool is_in_order = std::ranges::is_sorted(batch.feature_table_map);
    table_bits = is_in_order ? 0 : bits_for(std::ranges::max(batch.feature_table_map));
    index->clear(stream);
    tags.resize(batch.size());
    // Until its wait, the host takes all of `tags` for keys, so the unused ones must not be valid.
    if (stream.backend().memory() != Memory::host) stream.fill(tags.view(), 0);
    index->find_or_insert(stream, {batch.bags, batch.feature_table_map, batch.increments},
                          ordinals.resize(batch.size()),
                          {tags.data(), lookups.resize(batch.size()).data()}, /*now=*/0);
  }

  /// The distinct keys. Until the stream has numbered them, tags that are not valid follow.
  View<const TableKey> keys() const { return tags.view().subview(0, index->most_keys()); }

  std::unique_ptr<KeyIndex> index;
  Buffer<Slot> ordinals;  ///< Where each lookup's key is in `keys()`.
  Buffer<TableKey> tags;
  Buffer<Usage> lookups;
  int table_bits = 0;
  std::int64_t most_misses = 0;
  /// What the store was asked for, and then each later departure. Empty if it must be asked again.
  Transfers arrivals;
};

class CachedRowsByKey final : public KeyedRows {
 public:
  CachedRowsByKey(Stream& stream, KeyedRowsConfig config, std::int64_t sets,
                  std::unique_ptr<RowStore> store)
      : KeyedRows(stream.backend(), std::move(config)),
        directory_(stream, {.sets = sets}),
        lines_(static_cast<Slot>(sets * kCacheWays)),
        store_(std::move(store), config_.layout) {
    pool_.grow(stream, lines_ + (pool_.can_spare(lines_) ? 0 : lines_ / kLinesForEachPadRow));
    stream.fill(turn_counts_.view(), 0);
  }

  std::int64_t size() const override {
    await_turns();
    std::int64_t rows = size_;
    for (const auto& departure : unsettled_) rows += departure->counts.data()->created;
    return rows;
  }
  std::int64_t most_rows() const override { return size_ + most_unsettled_rows_; }

  KeyCacheCounters cache_counters() override {
    await_turns();
    settle();
    TierEvents tiers = store_.idle().events();
    tiers.lookups = counters_.tiers.lookups;
    tiers.misses = counters_.tiers.misses;
    tiers.new_rows = counters_.tiers.new_rows;
    return {tiers, counters_.unplaced};
  }

  Ticket prefetch(Stream& stream, const KeyBatch& batch) override {
    if (batch.size() == 0) return {};
    const std::shared_ptr<Waiting> waiting = take(stream, batch);
    request_rows(stream, *waiting);
    return waiting;
  }

  void admit(Stream& stream, const KeyBatch& batch, Ticket ticket, View<Slot> slots,
             std::int64_t now) override {
    if (slots.empty()) return;
    if (!ticket) ticket = take(stream, batch);
    Waiting& next = *static_cast<Waiting*>(ticket.get());
    if (next.arrivals.empty()) request_rows(stream, next);
    next.arrivals.front()->job.get();

    follow_last_turn(stream);
    is_flushed_ = false;
    const View<const KeyPlace> places = directory_.admit(stream, next.keys(), next.table_bits);
    try {
      swap_rows(stream, next, places, slots, batch.admission, now);
    } catch (...) {
      directory_.follow(stream, line_tags());  // Some rows did not reach their lines.
      throw;
    }
    end_turn(stream);
  }

  // Rows that are only in the store are copied into the pad, from which they never go back.
  void find(Stream& stream, const KeyBatch& batch, View<Slot> slots) override {
    if (slots.empty()) return;
    write_back_pad(stream);
    const std::shared_ptr<Waiting> wanted = take(stream, batch);
    const View<const KeyPlace> places = request_rows(stream, *wanted);
    wanted->arrivals.front()->job.get();
    reserve_pad(stream, wanted->most_misses);
    load_arrivals(stream, *wanted);
    use_rows(stream, *wanted, places, slots, {.chance = 0}, kUncounted);
    end_turn(stream);
  }

  void scan(Stream& stream, int table, const Visit& visit) override {
    flush(stream);
    store_.idle().scan(table, /*ordered=*/true, visit);
  }

  std::int64_t evict(Stream& stream, const EvictionRound& round) override {
    catch_up(stream);
    is_flushed_ = false;
    const std::int64_t evicted =
        evict_cached_rows(stream, {config_, store_, directory_, pool_, pad_rows_}, round);
    size_ -= evicted;
    for (Waiting* batch : still_waiting()) request_rows(stream, *batch);
    return evicted;
  }

  std::int64_t scan_outside_pool(Stream& stream, const VisitHeader& visit) override {
    catch_up(stream);
    scan_stored_headers(stream, {config_, store_, directory_, pool_, pad_rows_}, visit);
    return lines_ + pad_rows_;
  }

  void erase(Stream& stream, std::span<const TableKey> keys) override {
    catch_up(stream);
    directory_.drop(stream, pool_.select_keys(stream, keys, lines_ + pad_rows_),
                    pool_.headers().tags);
    for (const View<const TableKey> some : chunks_of<const TableKey>(
             {keys.data(), std::ssize(keys)}, Records::chunk(config_.layout))) {
      Records erasures(config_.layout, some.size());
      for (std::int64_t i = 0; i < some.size(); ++i)
        erasures[i].set(TableKey{some[i].key, some[i].table, 0});
      store_.write(erasures.bytes()).get();
    }
    size_ -= std::ssize(keys);
    for (Waiting* batch : still_waiting()) request_rows(stream, *batch);
  }

  void insert(Stream& /*stream*/, Records& records) override {
    store_.write(records.bytes()).get();
    size_ += records.size();
  }

 private:
  View<const TableKey> line_tags() const { return pool_.tags().subview(0, lines_); }
  std::int64_t bytes_of(std::int64_t records) const {
    return records * config_.layout.padded_bytes();
  }

  /// The batches whose tickets are held.
  std::vector<Waiting*> still_waiting() const {
    std::vector<Waiting*> held;
    for (const std::shared_ptr<Waiting>& batch : batches_) {
      if (batch.use_count() > 1) held.push_back(batch.get());
    }
    return held;
  }

  std::shared_ptr<Waiting> take(Stream& stream, const KeyBatch& batch) {
    const auto unused = std::ranges::find(batches_, 1, &std::shared_ptr<Waiting>::use_count);
    std::shared_ptr<Waiting> waiting =
        unused != batches_.end() ? *unused
                                 : batches_.emplace_back(std::make_shared<Waiting>(stream));
    follow_last_turn(stream);
    waiting->take(stream, batch);
    return waiting;
  }

  /// Returns room for so many records, with counts of zero. Transfers are used again, since pinned
  /// memory is slow to get.
  std::shared_ptr<Transfer> make_transfer(std::int64_t records) {
    std::shared_ptr<Transfer>* best = nullptr;
    const auto misfit = [&](const Transfer& transfer) {
      const std::int64_t spare = transfer.memory.size() - bytes_of(records);
      return std::pair(spare < 0, std::abs(spare));
    };
    for (std::shared_ptr<Transfer>& transfer : transfers_) {
      if (transfer.use_count() > 1 || transfer->is_with_store()) continue;
      if (best == nullptr || misfit(*transfer) < misfit(**best)) best = &transfer;
    }
    if (best == nullptr) best = &transfers_.emplace_back(std::make_shared<Transfer>(backend_));
    Transfer& transfer = **best;
    if (bytes_of(records) > transfer.memory.size()) {
      transfer.ordinals.resize(records + records / 4);
      transfer.memory.resize(bytes_of(records + records / 4));
    }
    transfer.bytes = bytes_of(records);
    *transfer.counts.data() = {};
    return *best;
  }

  /// Asks the store for the batch's rows that the cache lacks. This is a step's one wait.
  /// Returns where each key is now, and leaves in `fills_` a slot of the pad for each miss.
  View<const KeyPlace> request_rows(Stream& stream, Waiting& batch) {
    batch.arrivals.clear();
    follow_last_turn(stream);
    const View<const TableKey> keys = batch.keys();
    const View<const KeyPlace> places = directory_.find(stream, keys);
    list_misses(stream, {keys, places.data(), lines_, fills_.resize(keys.size()).data(),
                         missed_.data(), missed_keys_.resize(keys.size()).data()});
    stream.synchronize();

    batch.most_misses = missed_.data()->misses;
    const std::shared_ptr<Transfer> asked = make_transfer(batch.most_misses);
    for (std::int64_t i = 0; i < batch.most_misses; ++i)
      Record(asked->on_host().subspan(bytes_of(i))).set(missed_keys_.data()[i]);
    // The read goes ahead of the writes, which no batch waits for.
    asked->job = store_.read(asked->on_host());
    batch.arrivals = unsettled_;
    batch.arrivals.insert(batch.arrivals.begin(), asked);
    settle();
    return places;
  }

  /// Sends away the rows that the batch displaces, and brings its own into the pool.
  void swap_rows(Stream& stream, Waiting& batch, View<const KeyPlace> places, View<Slot> slots,
                 KeyAdmission admission, std::int64_t now) {
    const View<const TableKey> keys = batch.keys();
    TurnCounts* const counts = turn_counts_.data();
    stream.fill(turn_counts_.view(), 0);
    stream.fill(victims_.resize(slots.size()).subview(0, batch.most_misses), 0xff);
    turn_misses_.resize(store_.follows_misses() ? slots.size() : 0);
    list_misses(stream,
                {keys, places.data(), lines_, fills_.resize(keys.size()).data(), &counts->missed,
                 store_.follows_misses() ? turn_misses_.data() : nullptr, victims_.data()});
    const MissCounts most = bound_on_misses(stream, batch);
    const std::shared_ptr<Transfer> departure = make_transfer(pad_rows_ + most.misses);
    departure->admitted_all = admission.chance >= 1;
    if (store_.follows_misses()) {
      if (departure->missed.size() < most.misses)
        departure->missed.resize(most.misses + most.misses / 4);
      stream.copy(turn_misses_.view().subview(0, most.misses),
                  departure->missed.view().subview(0, most.misses));
    }
    const View<std::byte> from_pad = departure->records().subview(0, bytes_of(pad_rows_));
    pool_.move(stream, {from_pad, RecordMoves::gather, nullptr, nullptr, lines_});
    pool_.move(stream, {departure->records().subview(from_pad.size(), bytes_of(most.misses)),
                        RecordMoves::gather, victims_.data()});
    reserve_pad(stream, most.unplaced);
    pad_rows_ = most.unplaced;

    load_arrivals(stream, batch);
    load(stream, batch, *departure, from_pad);
    hand_over(departure);
    use_rows(stream, batch, places, slots, admission, now);
    pool_.start(stream, fills_.view());
    stream.copy(turn_counts_.view(), departure->counts.view());
    counters_.tiers.lookups += keys.size();
    // A key that was refused before still has its line, so it may get a row without a miss.
    most_unsettled_rows_ += departure->admitted_all ? most.misses : keys.size();
  }

  /// Only a CPU knows the present turn's counts by now. For a GPU, any of the misses may have no
  /// line. But the host would rather wait for the counts than copy a large cache to widen its pad.
  MissCounts bound_on_misses(Stream& stream, const Waiting& batch) const {
    if (backend_.memory() == Memory::host) return turn_counts_.data()->missed;
    const std::int64_t slots = lines_ + batch.most_misses;
    if (slots <= pool_.size() || pool_.can_spare(slots))
      return {batch.most_misses, batch.most_misses};
    return turn_counts_.to_host(stream).front().missed;
  }

  static void list_misses(Stream& stream, const MissListing& listing) {
    implementation(stream, &OperatorTable::list_misses, "list_misses")(stream, listing);
  }

  /// Empties the pad, whose rows must have been sent away, and makes it hold so many rows.
  void reserve_pad(Stream& stream, std::int64_t rows) {
    if (lines_ + rows > pool_.size()) pool_.grow(stream, lines_ + rows + rows / 4);
    stream.fill(pool_.tags().subview(lines_, pool_.size() - lines_), 0);
  }

  void load_arrivals(Stream& stream, Waiting& batch) {
    for (std::shared_ptr<Transfer>& arrival : std::exchange(batch.arrivals, {})) {
      load(stream, batch, *arrival, arrival->records());
      being_loaded_.push_back(std::move(arrival));
    }
  }

  /// Copies to their slots those of a transfer's records whose keys the batch has missed.
  void load(Stream& stream, const Waiting& batch, const Transfer& transfer,
            View<std::byte> records) {
    if (records.empty()) return;
    const View<Slot> ordinals = transfer.ordinals.view().subview(0, records.size() / bytes_of(1));
    batch.index->find_records(stream, records, ordinals);
    pool_.move(stream, {records, RecordMoves::scatter, ordinals.data(), fills_.data()});
  }

  void use_rows(Stream& stream, const Waiting& batch, View<const KeyPlace> places, View<Slot> slots,
                KeyAdmission admission, std::int64_t now) {
    TurnCounts* const counts = turn_counts_.data();
    implementation(stream, &OperatorTable::use_cached_rows, "use_cached_rows")(
        stream, {batch.keys(), batch.lookups.data(), places.data(), fills_.data(),
                 key_slots_.resize(slots.size()).data(), batch.ordinals.view(), slots.data(),
                 pool_.headers(), admission, now, View(&counts->created, 1, backend_.memory()),
                 View(&counts->unknown, admission.chance < 1 ? 1 : 0, backend_.memory())});
  }

  /// Gives a departure to the waiting batches, and queues it for the store. There is no dirty bit,
  /// since even a lookup changes a row's usage.
  void hand_over(const std::shared_ptr<Transfer>& departure) {
    unsettled_.push_back(departure);
    for (Waiting* batch : still_waiting()) {
      batch->most_misses = batch->keys().size();
      if (batch->arrivals.size() > kMostArrivals) batch->arrivals.clear();
      if (!batch->arrivals.empty()) batch->arrivals.push_back(departure);
    }
  }

  void write_back_pad(Stream& stream) {
    if (pad_rows_ == 0) return;
    follow_last_turn(stream);
    const std::shared_ptr<Transfer> departure = make_transfer(pad_rows_);
    pool_.move(stream, {departure->records(), RecordMoves::gather, nullptr, nullptr, lines_});
    pad_rows_ = 0;
    hand_over(departure);
    end_turn(stream);
  }

  /// Marks the end of work that changed the cache. On a CPU that work is already done.
  void end_turn(Stream& stream) {
    const auto record_event = backend_.operators().record_event;
    if (record_event == nullptr) return settle();
    last_turn_ = record_event(stream);
  }

  /// Orders the stream after the last turn, since a prefetch may come on a stream of its own.
  void follow_last_turn(Stream& stream) const {
    if (last_turn_) last_turn_->stream_wait(stream);
  }

  /// Takes the counts of the turns so far, which must have run, and starts to store their rows.
  void settle() {
    for (const std::shared_ptr<Transfer>& departure : std::exchange(unsettled_, {})) {
      const auto [missed, created, unknown] = *departure->counts.data();
      counters_.tiers.misses += missed.misses;
      counters_.tiers.new_rows += departure->admitted_all ? created : unknown;
      counters_.unplaced += missed.unplaced;
      size_ += created;
      pad_rows_ = missed.unplaced;
      if (departure->bytes == 0) continue;
      const auto keys = static_cast<std::size_t>(store_.follows_misses() ? missed.misses : 0);
      departure->job = store_.take_turn(departure->on_host(), {departure->missed.data(), keys});
    }
    most_unsettled_rows_ = 0;
    being_loaded_.clear();
  }

  /// Waits for the turns that have not been settled.
  void await_turns() const {
    if (last_turn_ && !(unsettled_.empty() && being_loaded_.empty())) last_turn_->wait();
  }

  /// Waits for all turns, and settles them.
  void catch_up(Stream& stream) {
    follow_last_turn(stream);
    stream.synchronize();
    settle();
  }

  /// Gives the store the newest copy of every row. The lines keep theirs.
  void flush(Stream& stream) {
    if (is_flushed_) return;
    write_back_pad(stream);
    catch_up(stream);
    std::vector<Slot> held;
    for (Slot line = 0; const TableKey& tag : to_host(stream, line_tags())) {
      if (tag.valid != 0) held.push_back(line);
      ++line;
    }
    for (const View<const Slot> lines :
         chunks_of<const Slot>(held, Records::chunk(config_.layout))) {
      Records records = pool_.gather(stream, lines);
      store_.write(records.bytes()).get();
    }
    is_flushed_ = true;
  }

  const Backend& backend_ = pool_.backend();
  KeyDirectory directory_;
  Slot lines_;
  /// At least the rows in the pad. They are written back when the pad is next needed.
  std::int64_t pad_rows_ = 0;
  bool is_flushed_ = true;

  std::int64_t size_ = 0;  ///< Like the counters of misses, this lacks the unsettled turns.
  KeyCacheCounters counters_;
  std::int64_t most_unsettled_rows_ = 0;
  std::unique_ptr<Event> last_turn_;

  std::vector<std::shared_ptr<Waiting>> batches_;  ///< A batch without a ticket is used again.
  Transfers transfers_;                            ///< All of them, in use or not.
  Transfers unsettled_;     ///< The departures of turns that the host has not waited for.
  Transfers being_loaded_;  ///< The arrivals that those turns read.

  // Prefetches and turns never overlap, so they share this scratch. It is sized for all of a
  // batch's lookups, so that it does not have to grow with the misses.
  Buffer<Slot> fills_{backend_}, victims_{backend_}, key_slots_{backend_};
  Buffer<TableKey> turn_misses_{backend_};
  Buffer<TurnCounts> turn_counts_{backend_, 1};
  Buffer<MissCounts> missed_{backend_, 1, Residence::host};
  Buffer<TableKey> missed_keys_{backend_, 0, Residence::host};

  StoreQueue store_;  ///< It comes last, so that its jobs end before their transfers do.
};

}  // namespace

std::unique_ptr<KeyedRows> make_cached_rows(Stream& stream, KeyedRowsConfig config,
                                            std::int64_t sets, std::unique_ptr<RowStore> store) {
  return std::make_unique<CachedRowsByKey>(stream, std::move(config), sets, std::move(store));
}

}  // namespace embsim
