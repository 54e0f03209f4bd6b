#pragma once

#include <map>
#include <string>
#include <vector>

#include "traces/import/byte_source.h"

namespace embsim {

/// Arrays that describe the same samples.
struct ArraySet {
  std::string name;
  /// By role: sparse, indices, offsets, lengths, weights, labels, dense or timestamps.
  std::map<std::string, Input> arrays{};
  std::vector<Input> numbered{};  ///< One of [samples, bag length] for each feature.
};

/// Sorts .npy files and the members of .npz files into sets, by the ends of their names:
/// day_0_sparse.npy goes with day_0_dense.npy. Such siblings join a set although they are not
/// named.
std::vector<ArraySet> gather_arrays(const std::vector<Input>& inputs);

}  // namespace embsim
