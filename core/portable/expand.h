#pragma once

#include <algorithm>

#include "core/ops/preconditions.h"
#include "core/portable/launcher.h"
#include "embsim/postproc.h"

namespace embsim::portable {

/// Where each feature's columns lie in the two outputs. A step takes some columns of one bag.
struct ExpansionLayout {
  struct Feature {
    std::int64_t first_bag, bags;
    std::int64_t first_pooled;
    std::int64_t first_column;
    int dim;

    bool operator==(const Feature&) const = default;
  };

  template <class Launcher>
  ExpansionLayout(Launcher& launcher, const Expansion& expansion)
      : inverse(expansion.inverse_indices.data()),
        count(expansion.shape.features()),
        samples(expansion.inverse_indices.size() / count),
        steps_per_bag(ceil_div(std::ranges::max(expansion.dims), Launcher::kNeighbours)) {
    std::int64_t pooled = 0;
    features = upload_table(launcher, count, [&](int f) {
      const Feature feature{expansion.shape.first_bag(f), expansion.shape.batch_size(f, 0), pooled,
                            width, expansion.dims[f]};
      pooled += feature.bags * feature.dim;
      width += feature.dim;
      return feature;
    });
  }

  /// Whether inverse index `i` names a bag of its feature.
  EMBSIM_HOST_DEVICE bool is_sound(std::int64_t i) const {
    return in_range(inverse[i], features[i / samples].bags);
  }

  const std::int64_t* inverse;
  int count;
  std::int64_t samples;
  int steps_per_bag;
  std::int64_t width = 0;
  const Feature* features = nullptr;
};

/// The check that each inverse index names a bag.
struct InverseIsSound {
  static constexpr Fault kFault = Fault::bad_inverse_index;

  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const { return layout.is_sound(i); }
  static Error error(std::int64_t i) { return error_for(kFault, i); }

  ExpansionLayout layout;
};

template <class Launcher>
void expand_pooled(Stream& stream, const Expansion& expansion, View<const float> pooled,
                   View<float> output) {
  auto& launcher = static_cast<Launcher&>(stream);
  const ExpansionLayout layout(launcher, expansion);
  const std::int64_t n = expansion.inverse_indices.size();
  launcher.require(n, InverseIsSound{layout});

  const auto copy_columns = [=] EMBSIM_DEVICE(std::int64_t step) {
    constexpr int kColumns = Launcher::kNeighbours;
    const std::int64_t i = step / layout.steps_per_bag;
    if (!layout.is_sound(i)) return;
    const ExpansionLayout::Feature feature = layout.features[i / layout.samples];
    const float* from = pooled.data() + feature.first_pooled + layout.inverse[i] * feature.dim;
    float* to = output.data() + i % layout.samples * layout.width + feature.first_column;
    const int first = static_cast<int>(step % layout.steps_per_bag) * kColumns;
    const int end = first + kColumns < feature.dim ? first + kColumns : feature.dim;
    for (int c = first; c < end; ++c) to[c] = from[c];
  };
  launcher.for_each(n * layout.steps_per_bag, copy_columns, /*weight=*/8);
}

/// Sorts the samples by their bag, so that each bag sums its own in order and without atomics.
template <class Launcher>
void expand_pooled_backward(Stream& stream, const Expansion& expansion,
                            View<const float> grad_output, View<float> grad_pooled) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& sort = launcher.template workspace<PairSort<>>();
  const ExpansionLayout layout(launcher, expansion);
  const std::int64_t n = expansion.inverse_indices.size();
  const std::int64_t bags = expansion.shape.bags();
  launcher.require(n, InverseIsSound{layout});
  if (bags == 0) return;

  // A bad index sorts behind all bags.
  const Keyed<> samples = sort.unsorted(n);
  launcher.for_each(n, [=] EMBSIM_DEVICE(std::int64_t i) {
    const std::int64_t first_bag = layout.features[i / layout.samples].first_bag;
    samples.set(i, layout.is_sound(i) ? first_bag + layout.inverse[i] : bags);
  });
  const Keyed<> by_bag = sort.sorted(launcher, bits_for(bags));

  const View<std::int64_t> starts = sort.keys.resize(bags + 1);  // The sort is done with these.
  launcher.for_each(bags + 1, [=] EMBSIM_DEVICE(std::int64_t bag) {
    starts[bag] = last_started<std::int64_t>(
        0, n, [&](std::int64_t less) { return by_bag.keys[less - 1] < bag; });
  });

  const auto sum_columns = [=] EMBSIM_DEVICE(std::int64_t step) {
    constexpr int kColumns = Launcher::kNeighbours;
    const std::int64_t bag = step / layout.steps_per_bag;
    const int f = last_started(0, layout.count - 1,
                               [&](int k) { return layout.features[k].first_bag <= bag; });
    const ExpansionLayout::Feature feature = layout.features[f];
    const int first = static_cast<int>(step % layout.steps_per_bag) * kColumns;
    const int columns = feature.dim - first < kColumns ? feature.dim - first : kColumns;
    if (columns <= 0) return;

    double sums[kColumns] = {};
    for (std::int64_t at = starts[bag]; at < starts[bag + 1]; ++at) {
      const std::int64_t sample = by_bag.positions[at] - f * layout.samples;
      const float* from = &grad_output[sample * layout.width + feature.first_column + first];
      for (int c = 0; c < columns; ++c) sums[c] += from[c];
    }
    float* to = &grad_pooled[feature.first_pooled + (bag - feature.first_bag) * feature.dim];
    for (int c = 0; c < columns; ++c) to[first + c] = static_cast<float>(sums[c]);
  };
  launcher.for_each(bags * layout.steps_per_bag, sum_columns, /*weight=*/8);
}

}  // namespace embsim::portable
