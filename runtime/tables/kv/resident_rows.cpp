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
      : KeyedRows(stream.backend(), std::move(config)) {
    const auto make = implementation(stream, &OperatorTable::make_key_index, "key_index");
    while (indexes_.size() < config_.tables.size()) indexes_.push_back(make(stream));
  }

  void reserve(Stream& stream, std::int64_t rows) override {
    const std::int64_t before = pool_.size();
    if (rows <= before) return;
    pool_.grow(stream, rows);
    vacant_.erase(vacant_.begin(), vacant_.begin() + std::exchange(taken_, 0));
    for (std::int64_t slot = before; slot < rows; ++slot)
      vacant_.push_back(static_cast<Slot>(slot));
  }

  void admit(Stream& stream, const RawBatch& batch, Ticket /*ticket*/, View<Slot> slots) override {
    const ConstRawIdView keys = staged_keys_.stage(stream, batch.ids());
    for (const auto [table, first, count] : batch.runs()) {
      if (count == 0) continue;
      const View<const Slot> vacant = staged_vacant_.stage(stream, next_vacant(stream, count));
      const std::int64_t added = indexes_[table]->find_or_insert(stream, keys.subview(first, count),
                                                                 slots.subview(first, count),
                                                                 vacant, inserted_.resize(count));
      pool_.start(stream, table, inserted_.view().subview(0, added), vacant.subview(0, added));
      take(added);
    }
  }

  void find(Stream& stream, const RawBatch& batch, View<Slot> slots) override {
    reserve(stream, 1);  // A table needs a row, even if no key has one.
    const ConstRawIdView keys = staged_keys_.stage(stream, batch.ids());
    for (const auto [table, first, count] : batch.runs()) {
      if (count > 0)
        indexes_[table]->find(stream, keys.subview(first, count), slots.subview(first, count));
    }
  }

  void scan(Stream& stream, const Scan& scan, const Visit& visit) override {
    const std::vector<Slot> slots = slots_to_scan(stream, scan);
    const RecordLayout layout = scan.whole ? config_.layout : RecordLayout();
    for (const View<const Slot> some : chunks_of<const Slot>(slots, Records::chunk(layout))) {
      Records records = pool_.gather(stream, some, scan.whole);
      Records changed(layout);
      std::vector<Slot> changed_slots;
      std::vector<RawId> erased;
      for (std::int64_t i = 0; i < some.size(); ++i) {
        if (!visit(records[i])) continue;
        changed.push_back(records[i]);
        changed_slots.push_back(some[i]);
        if (records[i].tag().valid != 0) continue;
        erased.push_back(records[i].tag().key);
        vacant_.push_back(some[i]);
      }
      pool_.scatter(stream, changed_slots, changed, scan.whole);
      if (!erased.empty())
        indexes_[scan.table]->erase(stream, staged_keys_.stage<RawId>(stream, erased));
      size_ -= std::ssize(erased);
    }
    vacant_.erase(vacant_.begin(), vacant_.begin() + std::exchange(taken_, 0));
  }

  void insert(Stream& stream, Records& records) override {
    if (records.size() == 0) return;
    const View<const Slot> slots = next_vacant(stream, records.size());
    std::vector<KeyEntry> entries(slots.size());
    for (std::int64_t i = 0; i < slots.size(); ++i) entries[i] = {records[i].tag().key, slots[i]};
    indexes_[records[0].tag().table]->insert(stream, entries_.assign(stream, entries));
    pool_.scatter(stream, slots, records);
    take(slots.size());
  }

 private:
  View<const Slot> next_vacant(Stream& stream, std::int64_t count) {
    if (size_ + count > pool_.size()) reserve(stream, size_ + count + size_ / 2);
    return {vacant_.data() + taken_, count};
  }

  void take(std::int64_t count) {
    taken_ += count;
    size_ += count;
  }

  std::vector<Slot> slots_to_scan(Stream& stream, const Scan& scan) const {
    const std::vector<TableKey> tags = pool_.tags().to_host(stream);
    std::vector<Slot> slots = slots_of(scan.table, tags);
    if (!scan.ordered) return slots;
    std::vector<std::tuple<int, RawId, Slot>> order;
    order.reserve(slots.size());
    for (const Slot slot : slots)
      order.emplace_back(config_.tables[scan.table].of(tags[slot].key), tags[slot].key, slot);
    std::ranges::sort(order);
    std::ranges::transform(order, slots.begin(),
                           [](const auto& entry) { return std::get<2>(entry); });
    return slots;
  }

  std::vector<std::unique_ptr<KeyIndex>> indexes_;  ///< By table.
  std::vector<Slot> vacant_;                        ///< But for the first `taken_`.
  std::int64_t taken_ = 0;
  StagedArray staged_keys_{pool_.backend()}, staged_vacant_{pool_.backend()};
  RawIdBuffer inserted_{pool_.backend()};
  Buffer<KeyEntry> entries_{pool_.backend()};
};

}  // namespace

std::unique_ptr<KeyedRows> make_resident_rows(Stream& stream, KeyedRowsConfig config) {
  return std::make_unique<ResidentRows>(stream, std::move(config));
}

}  // namespace embsim
