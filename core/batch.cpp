#include "embsim/batch.h"

#include "core/text.h"
#include "embsim/error.h"

namespace embsim {
namespace {

/// Far beyond any memory, and small enough that sums and products of sizes cannot overflow.
constexpr std::int64_t kMaxBags = std::int64_t{1} << 40;

void append_bags(std::vector<std::int64_t>& first_bags, std::int64_t bags, const char* place) {
  if (bags < 0 || bags > kMaxBags - first_bags.back()) {
    throw Error(place, formatted("{} is not a possible batch size", bags),
                "batch sizes are 0 or more, and at most 2^40 in all");
  }
  first_bags.push_back(first_bags.back() + bags);
}

}  // namespace

BatchShape BatchShape::fixed(int features, std::int64_t batch_size) {
  if (features < 0) throw Error("features", formatted("{} is negative", features));
  BatchShape shape;
  shape.features_ = features;
  shape.first_bags_.reserve(features + 1);
  for (int f = 0; f < features; ++f) append_bags(shape.first_bags_, batch_size, "batch_size");
  return shape;
}

BatchShape BatchShape::variable(
    const std::vector<std::vector<std::int64_t>>& batch_size_per_feature_per_rank) {
  constexpr const char* kPlace = "batch_size_per_feature_per_rank";
  constexpr const char* kHint = "give every feature one batch size for each rank";
  const auto& sizes = batch_size_per_feature_per_rank;
  if (sizes.empty() || sizes.front().empty()) throw Error(kPlace, "is empty", kHint);

  BatchShape shape;
  shape.variable_ = true;
  shape.features_ = static_cast<int>(sizes.size());
  shape.ranks_ = static_cast<int>(sizes.front().size());
  for (int f = 0; f < shape.features_; ++f) {
    if (std::ssize(sizes[f]) != shape.ranks_) {
      throw Error(kPlace,
                  formatted("feature {} has {}, but feature 0 has {}", f,
                            counted(std::ssize(sizes[f]), "rank"), shape.ranks_),
                  kHint);
    }
    for (const std::int64_t bags : sizes[f]) append_bags(shape.first_bags_, bags, kPlace);
  }
  return shape;
}

}  // namespace embsim
