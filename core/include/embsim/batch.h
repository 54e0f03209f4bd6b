#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <span>
#include <string>
#include "embsim/view.h"

namespace embsim {

/// How many bags each feature of a batch has. A bag is the ids that one sample has for one feature.
/// Bags are ordered by feature, then rank, then sample. A shape is cheap to copy.
class BatchShape {
 public:
  BatchShape() = default;

  /// A shape in which every feature has `batch_size` bags.
  static BatchShape fixed(int features, std::int64_t batch_size);
  /// A shape with variable batch sizes (VBE), in which feature f has `[f][r]` bags from rank r.
  static BatchShape variable(
      const std::vector<std::vector<std::int64_t>>& batch_size_per_feature_per_rank);

  bool is_variable() const { return first_bags_ != nullptr; }
  int features() const { return features_; }
  /// The number of ranks that the bags come from, which is 1 unless the shape is variable.
  int ranks() const { return ranks_; }
  /// The number of bags of all features together.
  std::int64_t bags() const { return first_bag(features_); }

  /// The number of the first bag that a feature has from a rank. `first_bag(f)` is FBGEMM's
  /// `B_offsets[f]`, and f may be `features()`.
  std::int64_t first_bag(int feature, int rank = 0) const {
    const std::int64_t part = std::int64_t{feature} * ranks_ + rank;
    return is_variable() ? (*first_bags_)[part] : part * fixed_size_;
  }
  /// The number of bags that a feature has from a rank.
  std::int64_t batch_size(int feature, int rank) const {
    return first_bag(feature, rank + 1) - first_bag(feature, rank);
  }

  /// The shape whose feature f is this one's feature `order[f]`.
  BatchShape permuted(std::span<const int> order) const;

  bool operator==(const BatchShape& other) const;

 private:
  int features_ = 0;
  int ranks_ = 1;
  std::int64_t fixed_size_ = 0;
  std::shared_ptr<const std::vector<std::int64_t>> first_bags_;  ///< Null in a fixed shape.
};

/// The number of ids in a batch that a GPU may still be working on. Only embsim derives from it.
class PendingLength {
 public:
  PendingLength() = default;
  PendingLength(const PendingLength&) = delete;
  PendingLength& operator=(const PendingLength&) = delete;
  virtual ~PendingLength() = default;

  /// Returns the number as soon as the GPU has counted it, without waiting for any later work.
  virtual std::int64_t wait() const = 0;
};

/// A batch in FBGEMM's layout: bag b is `indices[offsets[b] : offsets[b + 1]]`.
///
/// A postproc on a GPU may give a *padded* batch, so that the host need not wait for the length.
/// The arrays are then as long as the length's bound, and past the last offset they hold `kPruned`
/// with weight 0. Every operator and module takes such a batch as it would the trimmed one.
struct JaggedView {
  BatchShape shape;
  ConstAnyView indices;                    ///< The ids of all bags, as int32 or int64.
  ConstAnyView offsets;                    ///< `shape.bags() + 1` positions, as int32 or int64.
  View<const float> per_sample_weights{};  ///< A weight for each index, or empty.
  /// The name of each feature, or empty. With names, a module finds its features in any order.
  /// Operators ignore the names and go by position.
  std::span<const std::string> keys{};
  std::shared_ptr<const PendingLength> pending_length{};  ///< Null unless the batch is padded.

  bool is_padded() const { return pending_length != nullptr; }
  /// The number of ids in the bags. For a padded batch, this waits until the GPU has counted them.
  std::int64_t length() const;
  /// The batch without its padding. This waits as `length` does.
  JaggedView trimmed() const;
};

/// Places a batch within all the data: bag i of a feature belongs to sample `first + i * stride`.
struct SampleNumbers {
  std::int64_t first = 0;
  std::int64_t stride = 1;
};

/// A batch that owns its arrays, on the host. The members mean what they do in `JaggedView`.
struct JaggedBatch {
  BatchShape shape{};
  std::vector<std::int64_t> indices{};
  std::vector<std::int64_t> offsets{0};
  std::vector<float> per_sample_weights{};
  std::vector<std::string> keys{};

  /// The batch as operators take it. The view is valid while the arrays are unchanged.
  JaggedView view() const { return {shape, indices, offsets, per_sample_weights, keys}; }

  /// Where a feature's indices start; `feature` may be `shape.features()`.
  std::int64_t first_index(int feature) const { return offsets[shape.first_bag(feature)]; }
  /// The indices of all of one feature's bags.
  View<const std::int64_t> indices_of(int feature) const {
    return {indices.data() + first_index(feature), first_index(feature + 1) - first_index(feature)};
  }

  bool operator==(const JaggedBatch&) const = default;
};

}  // namespace embsim
