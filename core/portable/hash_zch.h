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

struct FindHashRow {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t i) const {
    const Probe probe(layout, options.max_probe, ids[i]);
    const Row row = probe.find(held, ids[i]);
    rows[i] = row >= 0 ? row : options.disable_fallback ? kPruned : probe[0];
    owned[i] = row >= 0 ? 1 : 0;
  }

  const RawId* ids;
  MapLayout layout;
  HashOptions options;
  const RawId* held;
  Row* rows;
  std::uint8_t* owned;
};

template <class Launcher>
void hash_find(Stream& stream, const MapLookup& lookup) {
  static_cast<Launcher&>(stream).for_each(
      lookup.ids.size(),
      FindHashRow{lookup.ids.data(), lookup.layout, lookup.hash, lookup.held.data(),
                  lookup.rows.data(), lookup.owned.data()},
      /*weight=*/8);
}

struct HashSlots {
  const RawId* ids;  ///< Distinct and ascending.
  MapLayout layout;
  HashOptions options;
  std::int64_t now;
  RawId* held;
  std::int64_t* expiries;
};

/// Ids that need no slot sort last, as if in a bucket past all others.
struct StampKnownIds : HashSlots {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t d) const {
    const Probe probe(layout, options.max_probe, ids[d]);
    const Row row = probe.find(held, ids[d]);
    if (row >= 0 && expiries[row] < now + options.ttl) expiries[row] = now + options.ttl;
    buckets[d] = row >= 0 || ids[d] == kHashEmpty ? layout.buckets.count : probe.bucket();
    numbers[d] = static_cast<std::int32_t>(d);
  }

  std::int64_t* buckets;
  std::int32_t* numbers;
};

/// The first new id of each bucket inserts them all.
struct InsertNewIds : HashSlots {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t first) const {
    const std::int64_t bucket = buckets[first];
    if (bucket == layout.buckets.count || (first > 0 && buckets[first - 1] == bucket)) return;
    for (std::int64_t i = first; i < count && buckets[i] == bucket; ++i) {
      const RawId id = ids[numbers[i]];
      const Row row =
          Probe(layout, options.max_probe, id).choose(held, expiries, options.eviction, now);
      if (row < 0) continue;
      reassigned[i] = {row, id, held[row]};
      held[row] = id;
      expiries[row] = now + options.ttl;
    }
  }

  const std::int64_t* buckets;
  const std::int32_t* numbers;
  std::int64_t count;
  Reassignment* reassigned;
};

template <class Launcher>
std::int64_t hash_insert(Stream& stream, const HashInsertion& insertion) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& distinct = launcher.template workspace<DistinctIds>();
  auto& sort = launcher.template workspace<PairSort<HashSlots>>();
  const std::int64_t n = distinct.find(launcher, insertion.ids);
  const HashSlots slots{distinct.ids.data(), insertion.layout,      insertion.options,
                        insertion.now,       insertion.held.data(), insertion.expiries.data()};
  sort.resize(n);
  launcher.for_each(n, StampKnownIds{slots, sort.keys.data(), sort.values.data()}, /*weight=*/8);
  sort.run(launcher, bits_for(insertion.layout.buckets.count));
  stream.fill(insertion.reassigned.subview(0, n), 0xff);
  launcher.for_each(n, InsertNewIds{slots, sort.sorted_keys.data(), sort.sorted_values.data(), n,
                                    insertion.reassigned.data()});
  return n;
}

}  // namespace embsim::portable
