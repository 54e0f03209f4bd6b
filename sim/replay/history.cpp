#include "sim/replay/history.h"

namespace embsim {

void History::advance(const Lookups& lookups) {
  constexpr std::int64_t kAhead = 48;
  const View<const IdOrdinal> keys = lookups.keys;
  ++now_;
  by_key_.resize(lookups.known_keys / 4 + 1);
  marks_.resize(keys.size());
  distinct_.resize(keys.size());
  std::uint8_t* by_key = by_key_.data();
  std::uint8_t* marks = marks_.data();
  IdOrdinal* firsts = distinct_.data();

  std::int64_t count = 0;
  for (std::int64_t i = 0; i < keys.size(); ++i) {
    if (i + kAhead < keys.size()) __builtin_prefetch(by_key + (keys[i + kAhead] >> 2), 1);
    const IdOrdinal key = firsts[count] = keys[i];
    const int shift = 2 * (key & 3);
    const unsigned four = by_key[key >> 2];
    by_key[key >> 2] = four | earlier_in_batch << shift;
    marks[i] = four >> shift & 3;
    count += ~four >> shift & earlier_in_batch;
  }
  distinct_count_ = count;
  for (const IdOrdinal key : distinct()) {
    constexpr unsigned kInBatch = 0b01010101;
    const unsigned four = by_key[key >> 2];
    by_key[key >> 2] = (four | (four & kInBatch) << 1) & ~kInBatch;
  }
}

}  // namespace embsim
