#include "embsim/batch.h"

#include <algorithm>

#include "core/base/text.h"
#include "embsim/error.h"

namespace embsim {
namespace {

/// Far beyond any memory, and small enough that sums and products of sizes cannot overflow.
constexpr std::int64_t kMaxBags = std::int64_t{1} << 40;

void require_batch_size(std::int64_t bags, std::int64_t most, const char* place) {
  if (bags >= 0 && bags <= most) return;
  throw Error(place, fmt::format("{} is not a possible batch size", bags),
              "batch sizes are 0 or more, and at most 2^40 in all");
}

}  // namespace

BatchShape BatchShape::fixed(int features, std::int64_t batch_size) {
  if (features < 0) throw Error("features", fmt::format("{} is negative", features));
  require_batch_size(batch_size, kMaxBags / std::max(1, features), "batch_size");
  BatchShape shape;
  shape.features_ = features;
  shape.fixed_size_ = batch_size;
  return shape;
}

BatchShape BatchShape::variable(
    const std::vector<std::vector<std::int64_t>>& batch_size_per_feature_per_rank) {
  constexpr const char* kPlace = "batch_size_per_feature_per_rank";
  constexpr const char* kHint = "give every feature one batch size for each rank";
  const auto& sizes = batch_size_per_feature_per_rank;
  if (sizes.empty() || sizes.front().empty()) throw Error(kPlace, "is empty", kHint);

  BatchShape shape;
  std::vector<std::int64_t> first_bags{0};
  shape.features_ = static_cast<int>(sizes.size());
  shape.ranks_ = static_cast<int>(sizes.front().size());
  for (int f = 0; f < shape.features_; ++f) {
    if (std::ssize(sizes[f]) != shape.ranks_) {
      throw Error(kPlace,
                  fmt::format("feature {} has {}, but feature 0 has {}", f,
                              pluralize(std::ssize(sizes[f]), "rank"), shape.ranks_),
                  kHint);
    }
    for (const std::int64_t bags : sizes[f]) {
      require_batch_size(bags, kMaxBags - first_bags.back(), kPlace);
      first_bags.push_back(first_bags.back() + bags);
    }
  }
  shape.first_bags_ = std::make_shared<const std::vector<std::int64_t>>(std::move(first_bags));
  return shape;
}

BatchShape BatchShape::permuted(std::span<const int> order) const {
  if (!is_variable()) return fixed(static_cast<int>(order.size()), fixed_size_);
  std::vector<std::vector<std::int64_t>> sizes(order.size());
  for (std::size_t f = 0; f < order.size(); ++f) {
    for (int rank = 0; rank < ranks_; ++rank) sizes[f].push_back(batch_size(order[f], rank));
  }
  return variable(sizes);
}

bool BatchShape::operator==(const BatchShape& other) const {
  if (features_ != other.features_ || is_variable() != other.is_variable()) return false;
  return is_variable() ? *first_bags_ == *other.first_bags_ : fixed_size_ == other.fixed_size_;
}

std::int64_t JaggedView::length() const {
  return is_padded() ? std::min(pending_length->wait(), indices.size()) : indices.size();
}

JaggedView JaggedView::trimmed() const {
  if (!is_padded()) return *this;
  const std::int64_t ids = length();
  return {shape,
          {indices.data(), ids, indices.dtype(), indices.memory()},
          offsets,
          per_sample_weights.subview(0, std::min(ids, per_sample_weights.size())),
          keys};
}

}  // namespace embsim
