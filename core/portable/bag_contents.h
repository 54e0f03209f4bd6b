#pragma once

#include <cstring>

#include "core/portable/features.h"

namespace embsim::portable {

/// Compares the bags of a batch of a fixed shape by their feature, ids and weights.
struct BagContents {
  EMBSIM_HOST_DEVICE std::uint32_t weight_bits(std::int64_t i) const {
    std::uint32_t bits = 0;
    if (bags.weights != nullptr) std::memcpy(&bits, bags.weights + i, sizeof(bits));
    return bits;
  }

  EMBSIM_HOST_DEVICE bool equal(std::int64_t one, std::int64_t other) const {
    const Bags::Range a = bags[one];
    const Bags::Range b = bags[other];
    if (one / samples != other / samples || a.length != b.length) return false;
    for (std::int64_t i = 0; i < a.length; ++i) {
      if (bags.indices[a.first + i] != bags.indices[b.first + i] ||
          weight_bits(a.first + i) != weight_bits(b.first + i))
        return false;
    }
    return true;
  }

  Bags bags;
  std::int64_t samples;
};

}  // namespace embsim::portable
