#pragma once

#include <cstdint>
#include <optional>

#include "embsim/fields.h"

namespace embsim {

/// How managed collision hashing (MCH) ranks ids for its slots: by their count of lookups, by how
/// recently they came, or by their count divided by their age.
enum class MchPolicy : std::uint8_t { lfu, lru, distance_lfu };

/// Which ids of an interval may compete for slots, judged by how often they came.
enum class MchFilter : std::uint8_t {
  none,
  dynamic,        ///< An id needs more than `threshold_skew_multiplier` times the mean count.
  average,        ///< An id needs more than the mean count.
  probabilistic,  ///< Each lookup passes its id with `per_id_probability`.
};

/// The settings of TorchRec's `MCHManagedCollisionModule`, which keeps its ids sorted and lets new
/// ones compete for the slots at intervals.
struct MchOptions {
  MchPolicy policy = MchPolicy::lfu;
  int eviction_interval = 1;  ///< The batches between two updates of the slots.
  double decay_exponent = 1;  ///< The power of an id's age in its score.
  MchFilter filter = MchFilter::none;
  double threshold_skew_multiplier = 10;
  double per_id_probability = 0.01;
  /// The most lookups of an interval that a bucket counts. With 0, as in TorchRec, it is 1.25 times
  /// the interval times the lookups of the bucket's first batch.
  std::int64_t history_size = 0;

  bool operator==(const MchOptions&) const = default;
};
Fields fields_of(MchOptions& options);

/// Which slot a new id may take over in zero-collision hashing (hash ZCH).
enum class HashEviction : std::uint8_t {
  none,
  ttl,  ///< A new id takes the first slot that is empty or has expired.
  lru,  ///< A new id takes an empty slot, or else the one that expired first.
};

/// The settings of TorchRec's `HashZchManagedCollisionModule`, in which an id probes for a slot,
/// starting from the home slot that its hash gives.
struct HashOptions {
  int max_probe = 128;  ///< The most slots that an id tries.
  HashEviction eviction = HashEviction::none;
  std::int64_t ttl = 0;  ///< A slot expires once the clock is more than this past its last lookup.
  bool disable_fallback = false;  ///< An id without a slot is pruned, and does not share its home.

  bool operator==(const HashOptions&) const = default;
};
Fields fields_of(HashOptions& options);

/// The settings of a managed-collision table, which maps raw ids to a fixed number of slots.
struct CollisionOptions {
  /// The number of buckets, which is fixed for the life of a table. Each bucket has its own run of
  /// the slots, and the first have one more if the slots do not divide evenly. Shards own whole
  /// buckets.
  int buckets = 1;
  /// Buckets take equal runs of the ids below this bound. Any other id, and every id if the bound
  /// is 0, goes to the bucket of its remainder. As in TorchRec, the default is 2^63 - 1 for MCH and
  /// 0 for hash ZCH.
  std::optional<std::int64_t> input_hash_size{};
  MchOptions mch{};
  HashOptions hash{};
};
Fields fields_of(CollisionOptions& options);

}  // namespace embsim
