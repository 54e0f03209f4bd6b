#include <algorithm>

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

  void find([[maybe_unused]] Stream& stream, ConstRawIdView keys, View<Slot> slots) override {
    const KeyTable hash = table();
#pragma omp parallel for num_threads(threads_of(stream)) if (keys.size() > kChunk)
    for (std::int64_t first = 0; first < keys.size(); first += kChunk) {
      visit_requested(
          first, std::min(keys.size(), first + kChunk),
          [=](std::int64_t i) { return hash.entries + hash.home(keys[i]); },
          [=](std::int64_t i) { slots[i] = hash.probe(keys[i]).slot; });
    }
  }

 private:
  std::int64_t insert_absent(Stream& /*stream*/, ConstRawIdView keys, View<Slot> slots,
                             View<const Slot> vacant, RawIdView inserted) override {
    const KeyTable hash = table();
    std::int64_t count = 0;
    for (std::int64_t i = 0; i < keys.size(); ++i) {
      if (slots[i] != kNoSlot) continue;
      KeyEntry& entry = hash.probe(keys[i]);
      if (entry.slot == KeyTable::kFree) {
        entry = {keys[i], vacant[count]};
        inserted[count++] = keys[i];
      }
      slots[i] = entry.slot;
    }
    return count;
  }

  void place(Stream& /*stream*/, View<const KeyEntry> entries) override {
    const KeyTable hash = table();
    visit_requested(
        0, entries.size(), [=](std::int64_t i) { return hash.entries + hash.home(entries[i].key); },
        [=](std::int64_t i) {
          if (entries[i].slot >= 0) hash.probe(entries[i].key) = entries[i];
        });
  }

  void mark_erased(Stream& /*stream*/, ConstRawIdView keys) override {
    for (const RawId key : keys) table().probe(key).slot = KeyTable::kErased;
  }
};

}  // namespace

std::unique_ptr<KeyIndex> make_key_index(Stream& stream) {
  return std::make_unique<SimdIndex>(stream);
}

void update_usage(Stream& /*stream*/, const UsageUpdate& notes) {
  const auto usage_of = [=](std::int64_t i) { return notes.usage + notes.slots[i]; };
  visit_requested(0, notes.slots.size(), usage_of, [=](std::int64_t i) {
    Usage& usage = *usage_of(i);
    usage = {std::max(usage.last_seen, notes.now), usage.count + 1};
  });
}

}  // namespace embsim::simd
