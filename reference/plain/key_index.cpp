#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <vector>

#include "reference/plain/operators.h"

namespace embsim::plain {
namespace {

std::vector<TableKey> keys_of(const KeyBatch& batch) {
  std::vector<TableKey> keys;
  for (int f = 0; f < batch.features(); ++f) {
    for (std::int64_t i = batch.start_of(f); i < batch.start_of(f + 1); ++i)
      keys.push_back({IntArray(batch.bags.indices)[i], batch.feature_table_map[f], 1});
  }
  return keys;
}

class PlainIndex final : public KeyIndex {
 public:
  std::int64_t size() const override { return std::ssize(slots_); }

  void find(Stream& /*stream*/, const KeyBatch& batch, View<Slot> slots) override {
    for (Slot* slot = slots.data(); const TableKey& key : keys_of(batch)) *slot++ = slot_of(key);
  }

  void find_records(Stream& /*stream*/, View<const std::byte> records, View<Slot> slots) override {
    for (std::int64_t i = 0; i < slots.size(); ++i) {
      TableKey tag;
      std::memcpy(&tag, &records[i * (records.size() / slots.size())], sizeof(tag));
      slots[i] = tag.valid == 0 ? kNoSlot : slot_of(tag);
    }
  }

  View<const Slot> find_or_insert(Stream& stream, const KeyBatch& batch, View<Slot> slots,
                                  const RowHeaders& headers, std::int64_t now) override {
    taken_.clear();
    for (const TableKey& key : keys_of(batch)) {
      if (slot_of(key) != kNoSlot || !batch.admission(key.key)) continue;
      const Slot slot =
          vacated_.empty() ? static_cast<Slot>(size()) : vacated_.extract(vacated_.begin()).value();
      slots_[{key.table, key.key}] = slot;
      headers.start(slot, key);
      taken_.push_back(slot);
    }
    find(stream, batch, slots);
    for (int f = 0; now != kUncounted && f < batch.features(); ++f) {
      for (std::int64_t i = batch.start_of(f); i < batch.start_of(f + 1); ++i) {
        if (slots[i] == kNoSlot) continue;
        Usage& usage = headers.usage[slots[i]];
        usage = {std::max(usage.last_seen, now), usage.count + batch.increment_of(f)};
      }
    }
    return taken_;
  }

  std::int64_t erase(Stream& /*stream*/, View<TableKey> tags, const std::uint8_t* goes) override {
    const std::int64_t before = size();
    for (Slot slot = 0; slot < tags.size(); ++slot) {
      if (goes[slot] == 0) continue;
      slots_.erase({tags[slot].table, tags[slot].key});
      tags[slot].valid = 0;
      vacated_.insert(slot);
    }
    return before - size();
  }

  void clear(Stream& /*stream*/) override {
    slots_.clear();
    vacated_.clear();
  }

 private:
  Slot slot_of(const TableKey& key) const {
    const auto found = slots_.find({key.table, key.key});
    return found == slots_.end() ? kNoSlot : found->second;
  }

  std::map<std::pair<int, RawId>, Slot> slots_;
  std::set<Slot> vacated_;
  std::vector<Slot> taken_;
};

}  // namespace

std::unique_ptr<KeyIndex> make_key_index(Stream& /*stream*/) {
  return std::make_unique<PlainIndex>();
}

}  // namespace embsim::plain
