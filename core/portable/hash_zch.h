#pragma once

#include "core/ops/collision.h"

namespace embsim::portable {

/// Both halves of MurmurHash3_x64_128 over the id and eight zero bytes, with seed 0, xored.
EMBSIM_HOST_DEVICE inline std::uint64_t zch_hash(RawId id) {
  const auto rotated = [](std::uint64_t x, int by) { return x << by | x >> (64 - by); };
  const std::uint64_t word = rotated(id * 0x87c37b91114253d5ULL, 31) * 0x4cf5ad432745937fULL;
  const std::uint64_t first = rotated(word, 27) * 5 + 0x52dce729;
  const std::uint64_t second = (first * 5 + 0x38495ab5) ^ 16;
  const std::uint64_t sum = (first ^ 16) + second;
  const std::uint64_t mixed = fmix64(sum + second);
  const std::uint64_t low = fmix64(sum) + mixed;
  return low ^ (low + mixed);
}

/// The slots that one id may take, in order.
class Probe {
 public:
  EMBSIM_HOST_DEVICE Probe(const MapLayout& layout, int max_probe, RawId id)
      : bucket_(layout.buckets.of(id)),
        first_(layout.first_slot(bucket_)),
        size_(layout.slots.size(bucket_)),
        home_(static_cast<std::int64_t>(zch_hash(id) % size_)),
        length_(max_probe < size_ ? max_probe : size_) {}

  EMBSIM_HOST_DEVICE int bucket() const { return bucket_; }
  EMBSIM_HOST_DEVICE std::int64_t length() const { return length_; }
  EMBSIM_HOST_DEVICE Row operator[](std::int64_t turn) const {
    return first_ + home_ + turn - (home_ + turn < size_ ? 0 : size_);
  }

  /// The id's slot, or -1. No slot is ever emptied, so an id does not lie beyond an empty one.
  template <class Held>
  EMBSIM_HOST_DEVICE Row find(const Held& held, RawId id) const {
    for (std::int64_t turn = 0; turn < length_ && held[(*this)[turn]] != kHashEmpty; ++turn) {
      if (held[(*this)[turn]] == id) return (*this)[turn];
    }
    return -1;
  }

  /// The slot that a new id takes, or -1. `held` and `expiries` are indexed by slot.
  template <class Held, class Expiries>
  EMBSIM_HOST_DEVICE Row choose(const Held& held, const Expiries& expiries, HashEviction eviction,
                                std::int64_t now) const {
    Row oldest = -1;
    std::int64_t earliest = now;
    for (std::int64_t turn = 0; turn < length_; ++turn) {
      const Row row = (*this)[turn];
      if (held[row] == kHashEmpty) return row;
      if (eviction == HashEviction::none || expiries[row] >= earliest) continue;
      if (eviction == HashEviction::ttl) return row;
      oldest = row;
      earliest = expiries[row];
    }
    return oldest;
  }

 private:
  int bucket_;
  std::int64_t first_, size_, home_, length_;
};

}  // namespace embsim::portable
