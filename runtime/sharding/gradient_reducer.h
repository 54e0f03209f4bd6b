#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/sharding/ranks/all_to_all.h"
#include "runtime/sharding/reduced_update.h"

namespace embsim {

/// The all-reduces that complete a step's `RowGradients`. All ranks that hold a row get the same
/// bits, so their replicas, and their slices' optimizer states, stay identical.
class GradientReducer {
 public:
  GradientReducer(const ShardLayout& layout, Communicator& ranks);

  /// Takes the update of each of the rank's groups, or null for a group that needs none. Returns
  /// the bytes that this rank added to the sums.
  std::int64_t reduce(std::span<const std::unique_ptr<ReducedUpdate>> updates);

 private:
  /// Sums the replicas' gradients over all ranks.
  std::int64_t reduce_gradients(const std::vector<RowGradients*>& replicas);
  /// Finds the mean squares of whole rows. The slices are ordered by table, and then by column.
  std::int64_t reduce_squares(const std::vector<RowGradients*>& slices);

  const ShardLayout& layout_;
  Communicator& ranks_;
  bool has_slices_ = false;   ///< Whether any rank has a group under `Reduction::squares`.
  std::vector<float> whole_;  ///< The gradient of every row of the replicas.
  AllReduce<float> all_reduce_;
  AllToAllBuffer<float> sent_, received_;
};

}  // namespace embsim
