#pragma once

#include "core/ops/collision.h"
#include "core/portable/unique.h"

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

template <class Launcher>
void hash_find(Stream& stream, const MapLookup& lookup) {
  const auto find_row = [=] EMBSIM_DEVICE(std::int64_t i) {
    const Probe probe(lookup.layout, lookup.hash.max_probe, lookup.ids[i]);
    const Row row = probe.find(lookup.held, lookup.ids[i]);
    lookup.rows[i] = row >= 0 ? row : lookup.hash.disable_fallback ? kPruned : probe[0];
    lookup.owned[i] = row >= 0 ? 1 : 0;
  };
  static_cast<Launcher&>(stream).for_each(lookup.ids.size(), find_row, /*weight=*/8);
}

/// New ids are sorted by bucket. One step then inserts all of a bucket's ids in ascending order, so
/// the result does not depend on the order of threads.
template <class Launcher>
std::int64_t hash_insert(Stream& stream, const HashInsertion& map) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& distinct = launcher.template workspace<DistinctIds>();
  auto& sort = launcher.template workspace<PairSort<>>();
  const std::int64_t n = distinct.find(launcher, map.ids);
  const RawId* ids = distinct.ids.data();
  const std::int64_t expiry = map.now + map.options.ttl;
  const int no_bucket =
      map.layout.buckets.count;  // For the ids that need no slot, which sort last.

  const Keyed<> buckets = sort.unsorted(n);
  const auto stamp_if_known = [=] EMBSIM_DEVICE(std::int64_t d) {
    const Probe probe(map.layout, map.options.max_probe, ids[d]);
    const Row row = probe.find(map.held, ids[d]);
    if (row >= 0 && map.expiries[row] < expiry) map.expiries[row] = expiry;
    buckets.set(d, row >= 0 || ids[d] == kHashEmpty ? no_bucket : probe.bucket());
  };
  launcher.for_each(n, stamp_if_known, /*weight=*/8);
  const Keyed<> by_bucket = sort.sorted(launcher, bits_for(no_bucket));

  stream.fill(map.reassigned.subview(0, n), 0xff);
  launcher.for_each(n, [=] EMBSIM_DEVICE(std::int64_t first) {
    const std::int64_t bucket = by_bucket.keys[first];
    if (bucket == no_bucket || (first > 0 && by_bucket.keys[first - 1] == bucket)) return;
    for (std::int64_t i = first; i < n && by_bucket.keys[i] == bucket; ++i) {
      const RawId id = ids[by_bucket.positions[i]];
      const Probe probe(map.layout, map.options.max_probe, id);
      const Row row = probe.choose(map.held, map.expiries, map.options.eviction, map.now);
      if (row < 0) continue;
      map.reassigned[i] = {row, id, map.held[row]};
      map.held[row] = id;
      map.expiries[row] = expiry;
    }
  });
  return n;
}

}  // namespace embsim::portable
