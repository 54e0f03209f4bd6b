#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/ops/collision.h"
#include "core/portable/random.h"

// The rules of MCH that the tuned backends share.

namespace embsim::portable {

inline constexpr std::int64_t kMost31Bits = (std::int64_t{1} << 31) - 1;

/// The capacity of a bucket's history, once the bucket has had a batch of this many lookups.
EMBSIM_HOST_DEVICE inline std::int32_t history_capacity(const MchOptions& options,
                                                        std::int32_t so_far, std::int64_t lookups) {
  if (options.history_size != 0) return static_cast<std::int32_t>(options.history_size);
  if (so_far != 0) return so_far;
  const std::int64_t usual = lookups * options.eviction_interval;
  return static_cast<std::int32_t>(std::min(usual + usual / 4, std::int64_t{kMost31Bits}));
}

/// TorchRec's scores, as integers from 0 that are in the same order. Only a resident's count under
/// `lfu` can exceed 31 bits.
class MchScore {
 public:
  EMBSIM_HOST_DEVICE explicit MchScore(const MchTable& table)
      : policy_(table.options.policy), step_(table.step), exponent_(table.options.decay_exponent) {}

  EMBSIM_HOST_DEVICE std::int64_t operator()(std::int64_t count, std::int32_t last_step) const {
    if (policy_ == MchPolicy::lfu) return count;
    auto distance = static_cast<float>(step_ - last_step + 1);
    if (exponent_ != 1) distance = static_cast<float>(pow(double{distance}, exponent_));
    const float score = policy_ == MchPolicy::lru ? distance : static_cast<float>(count) / distance;
    std::int32_t bits = 0;
    memcpy(&bits, &score, sizeof(bits));
    return policy_ == MchPolicy::lru ? kMost31Bits - bits : bits;
  }

 private:
  MchPolicy policy_;
  std::int32_t step_;
  double exponent_;
};

/// Says which ids of a bucket's history pass the filter, and so may compete for slots.
class MchAdmission {
 public:
  /// The history has this many lookups, of this many distinct ids.
  EMBSIM_HOST_DEVICE MchAdmission(const MchTable& table, std::int64_t lookups, std::int64_t ids)
      : seed_(table.seed) {
    // The threshold is computed in fp32, as in TorchRec.
    const MchOptions& options = table.options;
    if (options.filter == MchFilter::average) {
      threshold_ = static_cast<float>(lookups) / static_cast<float>(ids);
    } else if (options.filter == MchFilter::dynamic) {
      const double share = 1 / static_cast<double>(ids) * options.threshold_skew_multiplier;
      threshold_ = static_cast<float>(share) * static_cast<float>(lookups);
    } else if (options.filter == MchFilter::probabilistic) {
      chance_to_fail_ = 1 - options.per_id_probability;
    }
  }

  EMBSIM_HOST_DEVICE bool passes(RawId id, std::int32_t count) const {
    if (id == kMchEmpty) return false;
    if (chance_to_fail_ == 0) return static_cast<float>(count) > threshold_;
    return Random(seed_, id).uniform() >= pow(chance_to_fail_, static_cast<double>(count));
  }

 private:
  float threshold_ = 0;        ///< The count that an id must exceed.
  double chance_to_fail_ = 0;  ///< For one lookup in the probabilistic filter; else 0.
  std::uint64_t seed_;
};

}  // namespace embsim::portable
