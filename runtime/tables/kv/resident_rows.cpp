#include <algorithm>
#include <tuple>

#include "core/ops/operator_table.h"
#include "core/staging.h"
#include "runtime/tables/kv/keyed_rows.h"

namespace embsim {
namespace {

class ResidentRows final : public KeyedRows {
 public:
  ResidentRows(Stream& stream, KeyedRowsConfig config)
      : KeyedRows(stream.backend(), std::move(config)),
        index_(implementation(stream, &OperatorTable::make_key_index, "key_index")(stream)) {
    pool_.grow(stream, 1);  // A table needs a row, even if no key has one.
  }

  std::int64_t size() const override { return index_->size(); }
  std::int64_t most_rows() const override { return index_->most_keys(); }

  void reserve(Stream& stream, std::int64_t rows) override { pool_.grow(stream, rows); }

  void admit(Stream& stream, const KeyBatch& batch, Ticket /*ticket*/, View<Slot> slots,
             std::int64_t now) override {
    if (slots.empty()) return;
    if (most_rows() + slots.size() > pool_.size() &&
        !pool_.can_spare(batches_of_room(stream) * slots.size())) {
      return admit_then_grow(stream, batch, slots, now);
    }
    make_room(stream, slots.size());
    pool_.start(stream, index_->find_or_insert(stream, batch, slots, pool_.headers(), now));
  }

  void find(Stream& stream, const KeyBatch& batch, View<Slot> slots) override {
    if (!slots.empty()) index_->find(stream, batch, slots);
  }

  void scan(Stream& stream, int table, const Visit& visit) override {
    const std::vector<Slot> slots = ordered_slots(stream, table);
    for (const View<const Slot> some :
         chunks_of<const Slot>(slots, Records::chunk(config_.layout))) {
      Records records = pool_.gather(stream, some);
      for (std::int64_t i = 0; i < some.size(); ++i) visit(records[i]);
    }
  }

  std::int64_t evict(Stream& stream, const EvictionRound& round) override {
    return index_->erase(stream, pool_.tags(),
                         pool_.select_evicted(stream, round, pool_.size()).data());
  }

  void erase(Stream& stream, std::span<const TableKey> keys) override {
    index_->erase(stream, pool_.tags(), pool_.select_keys(stream, keys, pool_.size()).data());
  }

  void insert(Stream& stream, Records& records) override {
    if (records.size() == 0) return;
    std::vector<RawId> keys(records.size());
    for (std::int64_t i = 0; i < records.size(); ++i) keys[i] = records[i].tag().key;
    const int table = records[0].tag().table;
    RawIdBuffer staged(stream.backend());
    const Buffer<Slot> slots(stream.backend(), records.size());
    make_room(stream, records.size());
    index_->find_or_insert(stream, KeyBatch::of_table(staged.assign(stream, keys), table),
                           slots.view(), pool_.headers(), kUncounted);
    pool_.scatter(stream, slots.to_host(stream), records);
  }

 private:
  /// Makes sure that the pool has a slot for each of so many new keys.
  void make_room(Stream& stream, std::int64_t coming) {
    if (most_rows() + coming <= pool_.size()) return;
    const std::int64_t needed = size() + batches_of_room(stream) * coming;
    if (needed > pool_.size()) pool_.grow(stream, needed + size() / 2);
  }

  /// A row for each lookup of a large batch would waste too much memory. Such a batch first gives
  /// its keys their slots, and the host then waits to learn how many rows they need.
  void admit_then_grow(Stream& stream, const KeyBatch& batch, View<Slot> slots, std::int64_t now) {
    View<TableKey> tags = pool_.reserve_headers(stream, 0);
    if (size() + slots.size() > tags.size())
      tags = pool_.reserve_headers(stream, size() + slots.size() + (size() + slots.size()) / 2);
    const View<const Slot> taken =
        index_->find_or_insert(stream, batch, slots, pool_.headers(), now);
    try {
      if (size() > pool_.size()) pool_.grow(stream, size() + size() / 2);
    } catch (...) {
      forget(stream, tags, taken);  // No key may be left without a row.
      throw;
    }
    pool_.start(stream, taken);
  }

  void forget(Stream& stream, View<TableKey> tags, View<const Slot> taken) {
    std::vector<std::uint8_t> goes(tags.size());
    for (const Slot slot : to_host(stream, taken)) {
      if (slot != kNoSlot) goes[slot] = 1;
    }
    index_->erase(stream, tags, Buffer<std::uint8_t>(stream.backend()).assign(stream, goes).data());
  }

  /// The slots of a table's rows, by bucket and then by key.
  std::vector<Slot> ordered_slots(Stream& stream, int table) const {
    const std::vector<TableKey> tags = to_host(stream, pool_.tags());
    std::vector<std::tuple<int, RawId, Slot>> order;
    for (Slot slot = 0; const TableKey& tag : tags) {
      if (tag.valid != 0 && tag.table == table)
        order.emplace_back(config_.tables[table].of(tag.key), tag.key, slot);
      ++slot;
    }
    std::ranges::sort(order);
    std::vector<Slot> slots(order.size());
    std::ranges::transform(order, slots.begin(),
                           [](const auto& entry) { return std::get<2>(entry); });
    return slots;
  }

  std::unique_ptr<KeyIndex> index_;
};

}  // namespace

std::unique_ptr<KeyedRows> make_resident_rows(Stream& stream, KeyedRowsConfig config) {
  return std::make_unique<ResidentRows>(stream, std::move(config));
}

}  // namespace embsim
