#include <algorithm>
#include <map>

#include "reference/plain/operators.h"

namespace embsim::plain {
namespace {

class PlainIndex final : public KeyIndex {
 public:
  void find(Stream& /*stream*/, ConstRawIdView keys, View<Slot> slots) override {
    for (std::int64_t i = 0; i < keys.size(); ++i)
      slots[i] = slot_of_.contains(keys[i]) ? slot_of_[keys[i]] : kNoSlot;
  }

  std::int64_t find_or_insert(Stream& stream, ConstRawIdView keys, View<Slot> slots,
                              View<const Slot> vacant, RawIdView inserted) override {
    std::int64_t count = 0;
    for (const RawId key : keys) {
      if (slot_of_.emplace(key, vacant[count]).second) inserted[count++] = key;
    }
    find(stream, keys, slots);
    return count;
  }

  void insert(Stream& /*stream*/, View<const KeyEntry> entries) override {
    for (const auto [key, slot] : entries) slot_of_[key] = slot;
  }

  void erase(Stream& /*stream*/, ConstRawIdView keys) override {
    for (const RawId key : keys) slot_of_.erase(key);
  }

 private:
  std::map<RawId, Slot> slot_of_;
};

}  // namespace

std::unique_ptr<KeyIndex> make_key_index(Stream& /*stream*/) {
  return std::make_unique<PlainIndex>();
}

void update_usage(Stream& /*stream*/, const UsageUpdate& notes) {
  for (const Slot slot : notes.slots) {
    notes.usage[slot].last_seen = std::max(notes.usage[slot].last_seen, notes.now);
    notes.usage[slot].count += 1;
  }
}

}  // namespace embsim::plain
