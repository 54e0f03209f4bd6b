#pragma once

#include <cstdint>
#include <optional>

#include "embsim/fields.h"

namespace embsim {

enum class MchPolicy : std::uint8_t { lfu, lru, distance_lfu };

/// Which ids of an interval count at all, by how often they came.
enum class MchFilter : std::uint8_t {
  none,
  dynamic,        ///< More than `threshold_skew_multiplier` times the mean.
  average,        ///< More than the mean.
  probabilistic,  ///< Each lookup passes its id with `per_id_probability`.
};

/// TorchRec's `MCHManagedCollisionModule`: sorted ids, which compete for slots at intervals.
struct MchOptions {
  MchPolicy policy = MchPolicy::lfu;
  int eviction_interval = 1;  ///< In batches.
  double decay_exponent = 1;
  MchFilter filter = MchFilter::none;
  double threshold_skew_multiplier = 10;
  double per_id_probability = 0.01;
  /// The most lookups of an interval that a bucket counts. With 0, as in TorchRec, it is 1.25 times
  /// the interval times the lookups of the bucket's first batch.
  std::int64_t history_size = 0;
};
Fields fields_of(MchOptions& options);

enum class HashEviction : std::uint8_t {
  none,
  ttl,  ///< A new id takes the first slot that is empty or has expired.
  lru,  ///< It takes an empty one, or else the one that expired first.
};

/// TorchRec's `HashZchManagedCollisionModule`: ids probe for a slot from their home.
struct HashOptions {
  int max_probe = 128;
  HashEviction eviction = HashEviction::none;
  std::int64_t ttl = 0;  ///< A slot expires once the clock is more than this past its last lookup.
  bool disable_fallback = false;  ///< An id without a slot is pruned, and does not share its home.
};
Fields fields_of(HashOptions& options);

struct CollisionOptions {
  /// Each has its own run of the slots, the first ones one more if they do not divide. It is fixed
  /// for the life of a table, and shards own whole buckets.
  int buckets = 1;
  /// Buckets take equal runs of the ids below this; with 0, and for other ids, it goes by their
  /// remainder. By default, as in TorchRec, 2^63 - 1 for MCH and 0 for hash ZCH.
  std::optional<std::int64_t> input_hash_size{};
  MchOptions mch{};
  HashOptions hash{};
};
Fields fields_of(CollisionOptions& options);

}  // namespace embsim
