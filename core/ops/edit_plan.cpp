#include "core/ops/edit_plan.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "core/base/text.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

using Kind = BagStep::Kind;

/// No batch has more ids than this, so a bag that is cut to this length stays whole.
constexpr std::int64_t kLongest = std::numeric_limits<std::int32_t>::max();

void require_settings(const BatchShape& shape, std::span<const std::int64_t> settings,
                      const char* name) {
  require_size(std::ssize(settings), shape.features(), name);
  for (std::size_t f = 0; f < settings.size(); ++f) {
    if (settings[f] < 0)
      throw Error(fmt::format("{}[{}]", name, f), "is negative", "give 0 or more");
  }
}

/// Reorders a list that has `width` entries for each feature.
template <class T>
void reorder(std::vector<T>& entries, std::span<const int> order, std::size_t width) {
  const std::size_t old_size = entries.size();
  entries.resize(old_size + order.size() * width);
  T* to = entries.data() + old_size;
  for (const int f : order) to = std::copy_n(entries.data() + f * width, width, to);
  entries.erase(entries.begin(), entries.begin() + static_cast<std::ptrdiff_t>(old_size));
}

}  // namespace

void EditPlan::start(const JaggedView& batch, int steps) {
  shape_ = batch.shape;
  input_features_ = shape_.features();
  input_ids_ = batch.indices.size();
  weighted_ = !batch.per_sample_weights.empty();
  steps_per_feature_ = steps;
  steps_taken_ = 0;
  sources_.resize(input_features_);
  std::iota(sources_.begin(), sources_.end(), 0);
  lengths_.assign(input_features_, {kLongest, 0});
  steps_.assign(sources_.size() * steps, {});
}

std::int64_t EditPlan::bags_of(int feature) const {
  return shape_.first_bag(feature + 1) - shape_.first_bag(feature);
}

template <class StepOf>
void EditPlan::add_step(const StepOf& step_of) {
  for (int f = 0; f < shape_.features(); ++f)
    steps_[std::int64_t{f} * steps_per_feature_ + steps_taken_] = step_of(f);
  ++steps_taken_;
}

void EditPlan::permute(std::span<const int> order) {
  if (order.empty()) throw Error("order", "is empty", "keep at least one feature");
  for (std::size_t f = 0; f < order.size(); ++f) {
    if (in_range(order[f], shape_.features())) continue;
    throw Error(fmt::format("order[{}]", f),
                fmt::format("is {}, but the batch has {}", order[f],
                            pluralize(shape_.features(), "feature")),
                "features count from 0");
  }
  shape_ = shape_.permuted(order);
  reorder(sources_, order, 1);
  reorder(lengths_, order, 1);
  reorder(steps_, order, steps_per_feature_);
  require_countable(shape_.bags());
  require_countable(most_ids());
}

void EditPlan::truncate(std::span<const std::int64_t> max_lengths, Keep keep) {
  require_settings(shape_, max_lengths, "max_lengths");
  add_step([&](int f) {
    if (max_lengths[f] >= lengths_[f].most) return BagStep{};
    lengths_[f].most = max_lengths[f];
    return BagStep{keep == Keep::first ? Kind::keep_first : Kind::keep_last,
                   static_cast<std::int32_t>(max_lengths[f])};
  });
}

void EditPlan::map_ids(std::span<const std::int64_t> rows, Kind how) {
  require_settings(shape_, rows, "rows");
  add_step([&](int f) {
    return rows[f] == 0 ? BagStep{}
                        : BagStep{.kind = how, .rows = rows[f], .hash = SetHash(rows[f])};
  });
}

void EditPlan::append_negatives(std::span<const std::int64_t> rows, const Negatives& negatives) {
  require_settings(shape_, rows, "rows");
  require_count(negatives.count, 1 << 20, "negatives.count");
  add_step([&](int f) {
    if (rows[f] == 0) return BagStep{};
    lengths_[f].most = std::min(kLongest, lengths_[f].most + negatives.count);
    lengths_[f].added += negatives.count;
    return BagStep{.kind = Kind::negatives,
                   .count = negatives.count,
                   .rows = rows[f],
                   .key = Random(negatives.seed, f).next(),
                   .first_sample = static_cast<std::uint64_t>(negatives.samples.first),
                   .sample_stride = static_cast<std::uint64_t>(negatives.samples.stride)};
  });
  require_countable(most_ids());
}

void EditPlan::weigh(const Stream& stream, View<const float> weights) {
  const std::int64_t positions =
      std::max<std::int64_t>(1, weights.size() / std::max(1, shape_.features()));
  require_view(stream, weights, positions * shape_.features(), "weights");
  weighted_ = true;
  add_step([&](int f) {
    return BagStep{.kind = Kind::weigh,
                   .count = static_cast<std::int32_t>(std::min(positions, kLongest)),
                   .position_weights = weights.data() + f * positions};
  });
}

// All of the input's ids may lie in the feature that the result has most often. There are two
// bounds: one takes no notice of truncation, and the other takes each truncated bag to be full.
std::int64_t EditPlan::most_ids() {
  const auto bound = [&](std::int64_t truncated_below) {
    uses_.assign(input_features_, 0);
    std::int64_t most_uses = 0;
    std::int64_t ids = 0;
    for (int f = 0; f < shape_.features(); ++f) {
      const bool is_full = lengths_[f].most < truncated_below;
      ids += bags_of(f) * (is_full ? lengths_[f].most : lengths_[f].added);
      if (!is_full) most_uses = std::max(most_uses, ++uses_[sources_[f]]);
    }
    return ids + most_uses * input_ids_;
  };
  return std::min(bound(0), bound(kLongest));
}

BagEdits EditPlan::finish(const JaggedView& batch) {
  bool cuts = false;
  bool appends = false;
  for (int f = 0; f < shape_.features(); ++f) {
    for (int k = 0; k < steps_per_feature_; ++k) {
      BagStep& step = steps_[std::int64_t{f} * steps_per_feature_ + k];
      step.first_sample -= step.sample_stride * shape_.first_bag(f);
      cuts |= step.kind == Kind::keep_first || step.kind == Kind::keep_last;
      appends |= step.kind == Kind::negatives;
    }
  }
  const std::int64_t bound = most_ids();
  require_countable(bound);
  uses_.assign(input_features_, 0);
  for (const int source : sources_) ++uses_[source];
  const bool uses_all_alike = std::ranges::adjacent_find(uses_, std::not_equal_to()) == uses_.end();
  const bool keeps_order =
      uses_all_alike && sources_.size() == uses_.size() && std::ranges::is_sorted(sources_);
  return {.batch = batch,
          .sources = sources_,
          .steps = steps_,
          .steps_per_feature = steps_per_feature_,
          .weighted = weighted_,
          .keeps_layout = keeps_order && !cuts && !appends,
          .most_ids = bound,
          .is_exact = bound == 0 || (uses_all_alike && !cuts && !batch.is_padded())};
}

}  // namespace embsim
