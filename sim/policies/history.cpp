#include "sim/policies/history.h"

#include "embsim/error.h"
#include "sim/policies/for_each_ordinal.h"

namespace embsim {

void History::advance(const Lookups& lookups, Detail detail) {
  ++now_;
  by_lookup_.resize(lookups.ordinals.size());
  distinct_.resize(lookups.ordinals.size());
  if (detail == Detail::marks) {
    advance_marks(lookups);
  } else {
    advance_last_batches(lookups);
  }
}

void History::advance_marks(const Lookups& lookups) {
  constexpr std::int64_t kAhead = 48;
  const View<const IdOrdinal> ordinals = lookups.ordinals;
  packed_marks_.resize(lookups.known_ordinals / 4 + 1);
  std::uint8_t* by_ordinal = packed_marks_.data();
  Entry* by_lookup = by_lookup_.data();
  IdOrdinal* firsts = distinct_.data();

  std::int64_t count = 0;
  for (std::int64_t i = 0; i < ordinals.size(); ++i) {
    if (i + kAhead < ordinals.size())
      __builtin_prefetch(by_ordinal + (ordinals[i + kAhead] >> 2), 1);
    const IdOrdinal ordinal = firsts[count] = ordinals[i];
    const int shift = 2 * (ordinal & 3);
    const unsigned four = by_ordinal[ordinal >> 2];
    by_ordinal[ordinal >> 2] = four | earlier_in_batch << shift;
    by_lookup[i] = four >> shift & kMarks;
    count += ~four >> shift & earlier_in_batch;
  }
  distinct_count_ = count;
  for (const IdOrdinal ordinal : distinct()) {
    constexpr unsigned kInBatch = 0b01010101;
    const unsigned four = by_ordinal[ordinal >> 2];
    by_ordinal[ordinal >> 2] = (four | (four & kInBatch) << 1) & ~kInBatch;
  }
}

// First lookups and repeats mix at random, so this chooses between them by arithmetic.
void History::advance_last_batches(const Lookups& lookups) {
  if (now_ >= 1 << 30)
    throw Error("trace", "has too many batches to explain", "import it with larger batches");
  const View<const IdOrdinal> ordinals = lookups.ordinals;
  entries_.resize(lookups.known_ordinals);
  last_batches_.resize(ordinals.size());
  Entry* by_lookup = by_lookup_.data();
  IdOrdinal* firsts = distinct_.data();
  std::int32_t* last_batches = last_batches_.data();

  const Entry present = static_cast<Entry>(now_) << 2;
  std::int64_t count = 0;
  for_each_ordinal(ordinals, entries_, [&](std::int32_t i, Entry& entry) {
    const Entry found = entry;
    const Entry is_first = found < present ? 1 : 0;
    // In an earlier batch's entry, `earlier_in_batch` now means `in_earlier_batch`.
    const Entry aged = (found & ~kMarks) | (found & earlier_in_batch) << 1;
    const Entry seen = found ^ ((found ^ aged) & -is_first);
    by_lookup[i] = seen;
    entry = present | (seen & in_earlier_batch) | earlier_in_batch;
    firsts[count] = ordinals[i];
    last_batches[count] = batch_of(found);
    count += is_first;
  });
  distinct_count_ = count;
}

std::int32_t History::count_firsts(std::int64_t first, std::int64_t end) const {
  if (end - first == std::ssize(by_lookup_)) return static_cast<std::int32_t>(distinct_count_);
  std::int32_t count = 0;
  for (std::int64_t i = first; i < end; ++i) count += is_first(i) ? 1 : 0;
  return count;
}

}  // namespace embsim
