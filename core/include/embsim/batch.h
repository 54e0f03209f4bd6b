#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <span>
#include <string>
#include "embsim/view.h"

namespace embsim {

/// How many bags each feature has. Bags are ordered by feature, then rank, then sample.
/// It is cheap to copy.
class BatchShape {
 public:
  BatchShape() = default;

  /// Every feature has `batch_size` bags.
  static BatchShape fixed(int features, std::int64_t batch_size);
  /// Variable batch sizes (VBE): feature f has `[f][r]` bags from rank r.
  static BatchShape variable(
      const std::vector<std::vector<std::int64_t>>& batch_size_per_feature_per_rank);

  bool is_variable() const { return first_bags_ != nullptr; }
  int features() const { return features_; }
  /// 1 unless the shape is variable.
  int ranks() const { return ranks_; }
  std::int64_t bags() const { return first_bag(features_); }

  /// `first_bag(f)` is FBGEMM's `B_offsets[f]`; f may be `features()`.
  std::int64_t first_bag(int feature, int rank = 0) const {
    const std::int64_t part = std::int64_t{feature} * ranks_ + rank;
    return is_variable() ? (*first_bags_)[part] : part * fixed_size_;
  }
  std::int64_t batch_size(int feature, int rank) const {
    return first_bag(feature, rank + 1) - first_bag(feature, rank);
  }

  bool operator==(const BatchShape& other) const;

 private:
  int features_ = 0;
  int ranks_ = 1;
  std::int64_t fixed_size_ = 0;
  std::shared_ptr<const std::vector<std::int64_t>> first_bags_;  ///< If it is variable.
};

/// A batch in FBGEMM's layout: bag b is `indices[offsets[b] : offsets[b + 1]]`.
struct JaggedView {
  BatchShape shape;
  ConstAnyView indices;                    ///< int32 or int64
  ConstAnyView offsets;                    ///< int32 or int64, `shape.bags() + 1` of them
  View<const float> per_sample_weights{};  ///< One an index, or empty.
  /// The features' keys, or empty. With them, a module finds its features in any order. Operators
  /// go by position.
  std::span<const std::string> keys{};
};

/// Bag i of a feature belongs to sample `first + i * stride` of all the data.
struct SampleNumbers {
  std::int64_t first = 0;
  std::int64_t stride = 1;
};

/// A batch that owns its arrays, on the host.
struct JaggedBatch {
  BatchShape shape{};
  std::vector<std::int64_t> indices{};
  std::vector<std::int64_t> offsets{0};
  std::vector<float> per_sample_weights{};
  std::vector<std::string> keys{};

  JaggedView view() const { return {shape, indices, offsets, per_sample_weights, keys}; }

  /// Where a feature's indices start; `feature` may be `shape.features()`.
  std::int64_t first_index(int feature) const { return offsets[shape.first_bag(feature)]; }
  View<const std::int64_t> indices_of(int feature) const {
    return {indices.data() + first_index(feature), first_index(feature + 1) - first_index(feature)};
  }

  bool operator==(const JaggedBatch&) const = default;
};

}  // namespace embsim
