#pragma once

#include <algorithm>
#include <vector>

#include "core/ops/preconditions.h"
#include "core/portable/launcher.h"
#include "embsim/postproc.h"

namespace embsim::portable {

/// Where each feature's columns lie in the two outputs. A step takes some columns of one bag.
class ExpansionLayout {
 public:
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
    auto& scratch = launcher.template workspace<Workspace>();
    scratch.features.clear();
    std::int64_t pooled = 0;
    for (int f = 0; f < count; ++f) {
      const std::int64_t bags = expansion.shape.batch_size(f, 0);
      scratch.features.push_back(
          {expansion.shape.first_bag(f), bags, pooled, width, expansion.dims[f]});
      pooled += bags * expansion.dims[f];
      width += expansion.dims[f];
    }
    features = scratch.table.upload(launcher, scratch.features);
  }

  /// Whether that inverse index names a bag.
  EMBSIM_HOST_DEVICE bool is_sound(std::int64_t i) const {
    return in_range(inverse[i], features[i / samples].bags);
  }

  const std::int64_t* inverse;
  int count;
  std::int64_t samples;
  int steps_per_bag;
  std::int64_t width = 0;
  const Feature* features = nullptr;

 private:
  struct Workspace {
    explicit Workspace(const Backend& backend) : table(backend) {}
    std::vector<Feature> features;
    DeviceTable<Feature> table;
  };
};

struct InverseIsSound {
  static constexpr Fault kFault = Fault::bad_inverse_index;

  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const { return layout.is_sound(i); }
  static Error error(std::int64_t i) { return error_for(kFault, i); }

  ExpansionLayout layout;
};

template <int kColumns>
struct CopyPooled {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t step) const {
    const std::int64_t i = step / layout.steps_per_bag;
    if (!layout.is_sound(i)) return;
    const ExpansionLayout::Feature feature = layout.features[i / layout.samples];
    const float* from = pooled + feature.first_pooled + layout.inverse[i] * feature.dim;
    float* to = output + i % layout.samples * layout.width + feature.first_column;
    const int first = static_cast<int>(step % layout.steps_per_bag) * kColumns;
    const int end = first + kColumns < feature.dim ? first + kColumns : feature.dim;
    for (int c = first; c < end; ++c) to[c] = from[c];
  }

  ExpansionLayout layout;
  const float* pooled;
  float* output;
};

/// A bad index sorts behind all bags.
struct KeyByBag {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t i) const {
    keys[i] = layout.is_sound(i) ? layout.features[i / layout.samples].first_bag + layout.inverse[i]
                                 : bags;
    positions[i] = static_cast<std::int32_t>(i);
  }

  ExpansionLayout layout;
  std::int64_t bags;
  std::int64_t* keys;
  std::int32_t* positions;
};

struct FindSamples {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t bag) const {
    starts[bag] = last_started<std::int64_t>(
        0, size, [&](std::int64_t less) { return keys[less - 1] < bag; });
  }

  const std::int64_t* keys;
  std::int64_t size;
  std::int64_t* starts;
};

template <int kColumns>
struct SumSamples {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t step) const {
    const std::int64_t bag = step / layout.steps_per_bag;
    const int f = last_started(0, layout.count - 1,
                               [&](int k) { return layout.features[k].first_bag <= bag; });
    const ExpansionLayout::Feature feature = layout.features[f];
    const int first = static_cast<int>(step % layout.steps_per_bag) * kColumns;
    const int columns = feature.dim - first < kColumns ? feature.dim - first : kColumns;
    if (columns <= 0) return;
    double sums[kColumns] = {};
    for (std::int64_t at = starts[bag]; at < starts[bag + 1]; ++at) {
      const float* from = grad_output + (positions[at] - f * layout.samples) * layout.width +
                          feature.first_column + first;
      for (int c = 0; c < columns; ++c) sums[c] += from[c];
    }
    float* to =
        grad_pooled + feature.first_pooled + (bag - feature.first_bag) * feature.dim + first;
    for (int c = 0; c < columns; ++c) to[c] = static_cast<float>(sums[c]);
  }

  ExpansionLayout layout;
  const std::int64_t* starts;
  const std::int32_t* positions;
  const float* grad_output;
  float* grad_pooled;
};

template <class Launcher>
void expand_pooled(Stream& stream, const Expansion& expansion, View<const float> pooled,
                   View<float> output) {
  auto& launcher = static_cast<Launcher&>(stream);
  const ExpansionLayout layout(launcher, expansion);
  const std::int64_t n = expansion.inverse_indices.size();
  launcher.require(n, InverseIsSound{layout});
  launcher.for_each(n * layout.steps_per_bag,
                    CopyPooled<Launcher::kNeighbours>{layout, pooled.data(), output.data()},
                    /*weight=*/8);
}

template <class Launcher>
void expand_pooled_backward(Stream& stream, const Expansion& expansion,
                            View<const float> grad_output, View<float> grad_pooled) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& sort = launcher.template workspace<PairSort<KeyByBag>>();
  const ExpansionLayout layout(launcher, expansion);
  const std::int64_t n = expansion.inverse_indices.size();
  const std::int64_t bags = expansion.shape.bags();
  launcher.require(n, InverseIsSound{layout});
  if (bags == 0) return;

  sort.resize(n);
  launcher.for_each(n, KeyByBag{layout, bags, sort.keys.data(), sort.values.data()});
  sort.run(launcher, bits_for(bags));
  std::int64_t* starts = sort.keys.resize(bags + 1).data();
  launcher.for_each(bags + 1, FindSamples{sort.sorted_keys.data(), n, starts});
  launcher.for_each(bags * layout.steps_per_bag,
                    SumSamples<Launcher::kNeighbours>{layout, starts, sort.sorted_values.data(),
                                                      grad_output.data(), grad_pooled.data()},
                    /*weight=*/8);
}

}  // namespace embsim::portable
