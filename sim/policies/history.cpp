#include "sim/policies/history.h"

namespace embsim {

void History::advance(const Lookups& lookups) {
  constexpr std::int64_t kAhead = 48;
  const View<const IdOrdinal> ordinals = lookups.ordinals;
  ++now_;
  by_ordinal_.resize(lookups.known_ordinals / 4 + 1);
  marks_.resize(ordinals.size());
  distinct_.resize(ordinals.size());
  std::uint8_t* by_ordinal = by_ordinal_.data();
  std::uint8_t* marks = marks_.data();
  IdOrdinal* firsts = distinct_.data();

  std::int64_t count = 0;
  for (std::int64_t i = 0; i < ordinals.size(); ++i) {
    if (i + kAhead < ordinals.size())
      __builtin_prefetch(by_ordinal + (ordinals[i + kAhead] >> 2), 1);
    const IdOrdinal ordinal = firsts[count] = ordinals[i];
    const int shift = 2 * (ordinal & 3);
    const unsigned four = by_ordinal[ordinal >> 2];
    by_ordinal[ordinal >> 2] = four | earlier_in_batch << shift;
    marks[i] = four >> shift & 3;
    count += ~four >> shift & earlier_in_batch;
  }
  distinct_count_ = count;
  for (const IdOrdinal ordinal : distinct()) {
    constexpr unsigned kInBatch = 0b01010101;
    const unsigned four = by_ordinal[ordinal >> 2];
    by_ordinal[ordinal >> 2] = (four | (four & kInBatch) << 1) & ~kInBatch;
  }
}

}  // namespace embsim
