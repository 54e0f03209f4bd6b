#include <algorithm>
#include <vector>

#include "core/base/threads.h"
#include "core/portable/prefetch.h"
#include "core/portable/probed_index.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {
namespace {

constexpr std::int64_t kAhead = 48;
/// The keys that a thread takes at a time.
constexpr std::int64_t kChunk = 4096;

/// Calls `visit(i)` for each i in [first, last), well after it has requested `address_of(i)`.
template <class AddressOf, class Visit>
[[gnu::always_inline]] inline void visit_requested(std::int64_t first, std::int64_t last,
                                                   const AddressOf& address_of,
                                                   const Visit& visit) {
  for (std::int64_t i = first; i < std::min(last, first + kAhead); ++i) request_line(address_of(i));
  for (std::int64_t i = first; i < last; ++i) {
    if (i + kAhead < last) request_line(address_of(i + kAhead));
    visit(i);
  }
}

/// Threads share the finding. New keys go in on one, so their slots do not depend on timing.
class SimdIndex final : public ProbedIndex {
 public:
  using ProbedIndex::ProbedIndex;

  std::int64_t size() const override { return size_; }

  void find(Stream& stream, const KeyBatch& batch, View<Slot> slots) override {
    for_each_feature(batch, slots, [&](int table, auto keys, View<Slot> of_keys) {
      find_keys(stream, table, keys, of_keys);
    });
  }

  void find_records(Stream& /*stream*/, View<const std::byte> records, View<Slot> slots) override {
    const KeyTable hash = table();
    const std::int64_t stride = records.size() / slots.size();
    for (std::int64_t i = 0; i < slots.size(); ++i) {
      const auto& tag = reinterpret_cast<const TableKey&>(records[i * stride]);
      slots[i] = tag.valid == 0 ? kNoSlot : hash.probe(tag.key, tag.table).slot;
    }
  }

  View<const Slot> find_or_insert(Stream& stream, const KeyBatch& batch, View<Slot> slots,
                                  const RowHeaders& headers, std::int64_t now) override {
    // Nothing may throw once a key is in, since its row would then never be initialised.
    make_room(stream, slots.size());
    taken_.clear();
    taken_.reserve(slots.size());
    for_each_feature(batch, slots, [&](int table, auto keys, View<Slot> of_keys) {
      find_keys(stream, table, keys, of_keys);
      insert_absent(table, keys, of_keys, headers, batch.admission);
    });
    if (now == kUncounted) return taken_;
    const auto address_of = [=](std::int64_t i) { return headers.usage + std::max(slots[i], 0); };
    for (int f = 0; f < batch.features(); ++f) {
      const int increment = batch.increment_of(f);
      visit_requested(batch.start_of(f), batch.start_of(f + 1), address_of, [=](std::int64_t i) {
        if (slots[i] == kNoSlot) return;
        Usage& usage = headers.usage[slots[i]];
        usage = {std::max(usage.last_seen, now), usage.count + increment};
      });
    }
    return taken_;
  }

 private:
  /// Calls `visit(table, keys, slots)` with each feature's part of the batch.
  template <class Visit>
  static void for_each_feature(const KeyBatch& batch, View<Slot> slots, const Visit& visit) {
    visit_ints(batch.bags.indices, [&](auto keys) {
      for (int f = 0; f < batch.features(); ++f) {
        const std::int64_t first = batch.start_of(f);
        const std::int64_t count = batch.start_of(f + 1) - first;
        visit(batch.feature_table_map[f], keys.subview(first, count), slots.subview(first, count));
      }
    });
  }

  template <class Keys>
  void find_keys(Stream& stream, int of_table, Keys keys, View<Slot> slots) const {
    const KeyTable hash = table();
    run_ranges(keys.size(), kChunk, threads_of(stream), [&](std::int64_t first, std::int64_t last) {
      visit_requested(
          first, last, [=](std::int64_t i) { return hash.entries + hash.home(keys[i], of_table); },
          [=](std::int64_t i) { slots[i] = hash.probe(keys[i], of_table).slot; });
    });
  }

  /// Gives a slot to each admitted key that has `kNoSlot` so far.
  template <class Keys>
  void insert_absent(int of_table, Keys keys, View<Slot> slots, const RowHeaders& headers,
                     KeyAdmission admits) {
    const KeyTable hash = table();
    for (std::int64_t i = 0; i < keys.size(); ++i) {
      if (slots[i] != kNoSlot || !admits(keys[i])) continue;
      KeyEntry& entry = hash.probe(keys[i], of_table);
      if (entry.slot == KeyEntry::kFree) {
        entry = {keys[i], vacant().next(size_++), of_table};
        headers.start(entry.slot, {keys[i], of_table, 1});
        taken_.push_back(entry.slot);
      }
      slots[i] = entry.slot;
    }
  }

  void place(Stream& /*stream*/, View<const KeyEntry> entries) override {
    const KeyTable hash = table();
    visit_requested(
        0, entries.size(),
        [=](std::int64_t i) { return hash.entries + hash.home(entries[i].key, entries[i].table); },
        [=](std::int64_t i) {
          if (entries[i].slot >= 0) hash.probe(entries[i].key, entries[i].table) = entries[i];
        });
  }

  void erase_and_list(Stream& /*stream*/, View<TableKey> tags, const std::uint8_t* goes,
                      Slot* listed) override {
    for (Slot slot = 0; slot < tags.size(); ++slot) {
      TableKey& tag = tags[slot];
      if (goes[slot] != 0) {
        table().probe(tag.key, tag.table) = {0, KeyEntry::kErased, KeyEntry::kNoTable};
        tag.valid = 0;
        --size_;
      }
      if (tag.valid == 0) *listed++ = slot;
    }
  }

  void zero_size(Stream& /*stream*/) override { size_ = 0; }

  std::int64_t size_ = 0;
  std::vector<Slot> taken_;
};

}  // namespace

std::unique_ptr<KeyIndex> make_key_index(Stream& stream) {
  return std::make_unique<SimdIndex>(stream);
}

}  // namespace embsim::simd
