#include <algorithm>

#include "core/ops/preconditions.h"
#include "core/portable/expansion_layout.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {
namespace {

using portable::ExpansionLayout;

constexpr int kColumns = 128;  ///< The columns of one bag that a step takes.

/// The check that each inverse index names a bag.
struct InverseIsSound {
  bool operator()(std::int64_t i) const { return layout.is_sound(i); }
  static Error error(std::int64_t i) { return error_for(Fault::bad_inverse_index, i); }

  ExpansionLayout layout;
};

}  // namespace

void expand_pooled(Stream& stream, const Expansion& expansion, View<const float> pooled,
                   View<float> output) {
  auto& cpu = static_cast<SimdStream&>(stream);
  const ExpansionLayout layout(cpu, expansion);
  const int steps_per_bag = ceil_div(std::ranges::max(expansion.dims), kColumns);
  const std::int64_t n = expansion.inverse_indices.size();
  cpu.require(n, InverseIsSound{layout});

  const auto copy_columns = [=](std::int64_t step) {
    const std::int64_t i = step / steps_per_bag;
    const ExpansionLayout::Feature feature = layout.features[i / layout.samples];
    const float* from = pooled.data() + feature.first_pooled + layout.inverse[i] * feature.dim;
    float* to = output.data() + i % layout.samples * layout.width + feature.first_column;
    const int first = static_cast<int>(step % steps_per_bag) * kColumns;
    const int end = first + kColumns < feature.dim ? first + kColumns : feature.dim;
    for (int c = first; c < end; ++c) to[c] = from[c];
  };
  cpu.for_each(n * steps_per_bag, copy_columns, /*weight=*/8);
}

// The samples are sorted by their bag, so that each bag sums its own in order and without atomics.
void expand_pooled_backward(Stream& stream, const Expansion& expansion,
                            View<const float> grad_output, View<float> grad_pooled) {
  auto& cpu = static_cast<SimdStream&>(stream);
  auto& sort = cpu.workspace<PairSort<>>();
  const ExpansionLayout layout(cpu, expansion);
  const int steps_per_bag = ceil_div(std::ranges::max(expansion.dims), kColumns);
  const std::int64_t n = expansion.inverse_indices.size();
  const std::int64_t bags = expansion.shape.bags();
  cpu.require(n, InverseIsSound{layout});

  const Keyed<> samples = sort.unsorted(n);
  cpu.for_each(n, [=](std::int64_t i) {
    const std::int64_t first_bag = layout.features[i / layout.samples].first_bag;
    samples.set(i, first_bag + layout.inverse[i]);
  });
  const Keyed<> by_bag = sort.sorted(cpu, bits_for(bags));

  const View<std::int64_t> starts = sort.keys.resize(bags + 1);  // The sort is done with these.
  cpu.for_each(bags + 1, [=](std::int64_t bag) {
    starts[bag] = last_started<std::int64_t>(
        0, n, [&](std::int64_t less) { return by_bag.keys[less - 1] < bag; });
  });

  const auto sum_columns = [=](std::int64_t step) {
    const std::int64_t bag = step / steps_per_bag;
    const int f = last_started(0, layout.count - 1,
                               [&](int k) { return layout.features[k].first_bag <= bag; });
    const ExpansionLayout::Feature feature = layout.features[f];
    const int first = static_cast<int>(step % steps_per_bag) * kColumns;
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
  cpu.for_each(bags * steps_per_bag, sum_columns, /*weight=*/8);
}

}  // namespace embsim::simd
