#pragma once

#include <vector>

#include "core/portable/element_math.h"
#include "embsim/backend.h"

// A portable operator is written once for the tuned backends, as host/device steps that a
// `Launcher` (a backend's stream) runs through its own primitives. Each i is in [0, n), n is at
// least 1, and steps run in any order.
//
//   workspace<W>()               scratch kept between calls
//   for_each(n, step, weight)    step(i), which does the work of `weight` light ones (default 1)
//   for_each_row(n, step)        step(team, i) where step.wanted(i). The team is that of
//                                optimizers.h, with copy(from, to, bytes) in place of sum
//   count(n, step, total)        adds to `total` how often step(i) is true
//   require(n, step)             an error at the first i for which step(i) is false:
//                                step.error(i) on the host, or one of kind Step::kFault
//   sort_pairs(keys, values, keys_out, values_out, bits)
//                                stable, by the keys' low bits; all 64 are signed
//   sort_least(the same, count)  for keys from 0 up; only the first `count` results are written
//   inclusive_sum(values)        in place, as is inclusive_max(values)
//   kInterleaved                 how many chains of dependent loads a step should follow at once
//   kNeighbours                  how many adjacent elements of a row a step should take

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

/// Waits for the stream, and returns the first element.
template <class T>
T read_one(Stream& stream, View<T> values) {
  T value{};
  stream.copy(values.subview(0, 1), View<T>(&value, 1));
  stream.synchronize();
  return value;
}

template <class T>
T read_one(Stream& stream, const Buffer<T>& buffer) {
  return read_one(stream, buffer.view());
}

/// The arrays of one sort. As a workspace, each `Purpose` has its own.
template <class Purpose>
struct PairSort {
  explicit PairSort(const Backend& backend)
      : keys(backend), sorted_keys(backend), values(backend), sorted_values(backend) {}

  void resize(std::int64_t size) {
    keys.resize(size);
    values.resize(size);
  }

  template <class Launcher>
  void run(Launcher& launcher, int bits) {
    launcher.sort_pairs(keys.view(), values.view(), sorted_keys.resize(keys.size()),
                        sorted_values.resize(keys.size()), bits);
  }

  template <class Launcher>
  void run_for_least(Launcher& launcher, int bits, std::int64_t count) {
    launcher.sort_least(keys.view(), values.view(), sorted_keys.resize(keys.size()),
                        sorted_values.resize(keys.size()), bits, count);
  }

  Buffer<std::int64_t> keys, sorted_keys;
  Buffer<std::int32_t> values, sorted_values;
};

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
