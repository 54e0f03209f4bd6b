#pragma once

#include <vector>

#include "core/element_math.h"
#include "embsim/backend.h"

// A portable operator is written once for the tuned backends, as host/device steps that a
// `Launcher` (a backend's stream) runs through its own primitives. Each i is in [0, n), n is at
// least 1, and steps run in any order.
//
//   workspace<W>()               scratch kept between calls
//   for_each(n, step)            step(i)
//   for_each_row(n, step)        step(team, i) where step.wanted(i). The team is that of
//                                optimizers.h, with copy(from, to, bytes) in place of sum
//   count(n, step, total)        adds to `total` how often step(i) is true
//   require(n, step)             an error at the first i for which step(i) is false:
//                                step.error(i) on the host, or one of kind Step::kFault
//   sort_pairs(keys, values, keys_out, values_out, bits)    stable, by the keys' low bits
//   inclusive_sum(values), inclusive_max(values)            in place

namespace embsim {

/// The last place in [low, high] for which `starts_by(place)` holds, or else `low`.
template <class Int, class StartsBy>
EMBSIM_HOST_DEVICE Int last_started(Int low, Int high, const StartsBy& starts_by) {
  while (low < high) {
    const Int middle = (low + high + 1) / 2;
    if (starts_by(middle)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

/// A small array of launch parameters, uploaded only when it differs from the last call's.
template <class T>
class DeviceTable {
 public:
  explicit DeviceTable(const Backend& backend) : device_(backend) {}

  const T* upload(Stream& stream, const std::vector<T>& values) {
    if (values != uploaded_) {
      uploaded_.clear();  // The upload may throw.
      device_.assign(stream, values);
      uploaded_ = values;
    }
    return device_.data();
  }

 private:
  std::vector<T> uploaded_;
  Buffer<T> device_;
};

}  // namespace embsim
