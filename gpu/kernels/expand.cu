#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "core/portable/expansion_layout.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

// A thread keeps to one pack of up to four adjacent columns, with several rows in flight. Forward,
// it finds its column's feature once and copies that pack for several samples. Backward, a stable
// sort brings the samples of each bag together, and a thread sums one pack of one bag in order. The
// order of a sum is fixed, so the additions for a popular bag cannot be shared out, but its loads
// can: a block reads 16 columns of up to 256 samples at a time, while 16 threads add up the last
// lot.

namespace embsim::EMBSIM_GPU {
namespace {

using portable::ExpansionLayout;

/// The adjacent columns that a thread moves with one instruction.
template <int kCount>
struct alignas(kCount * sizeof(float)) ColumnPack {
  __device__ static ColumnPack load(const float* from) {
    return *reinterpret_cast<const ColumnPack*>(from);
  }
  __device__ void store(float* to) const { *reinterpret_cast<ColumnPack*>(to) = *this; }

  float values[kCount];
};

/// Calls `run` with the number of columns in the widest pack that all rows are aligned to.
template <class Run>
void with_widest_pack(const Expansion& expansion, const float* from, const float* to,
                      const Run& run) {
  std::uintptr_t low_bits =
      (reinterpret_cast<std::uintptr_t>(from) | reinterpret_cast<std::uintptr_t>(to)) /
      sizeof(float);
  for (const int dim : expansion.dims) low_bits |= dim;
  if (low_bits % 4 == 0) return run(std::integral_constant<int, 4>());
  if (low_bits % 2 == 0) return run(std::integral_constant<int, 2>());
  run(std::integral_constant<int, 1>());
}

/// The samples that a thread of `copy_rows` takes.
template <int kCount>
constexpr int kSamplesInFlight = kCount == 4 ? 4 : 8;

/// Copies each sample's rows. A thread's samples lie `spacing` apart, so that adjacent threads
/// write adjacent packs however narrow the output is.
template <int kCount>
EMBSIM_KERNEL copy_rows(const ExpansionLayout layout, std::int64_t spacing, const float* pooled,
                        float* output, const FaultLog faults) {
  constexpr int kSamples = kSamplesInFlight<kCount>;
  const std::int64_t start = thread_in_grid() * kCount;
  const std::int64_t sample = start / layout.width;
  if (sample >= spacing) return;
  const std::int64_t column = start - sample * layout.width;
  const int f = last_started(0, layout.count - 1,
                             [&](int k) { return layout.features[k].first_column <= column; });
  const ExpansionLayout::Feature feature = layout.features[f];
  const float* from = pooled + feature.first_pooled + (column - feature.first_column);
  const std::int64_t first = f * layout.samples + sample;
  if (feature.bags == 0) return faults.note(Fault::bad_inverse_index, first);

  // No load waits for a branch: a sample past the last one reads the last, and a bad index bag 0.
  const auto step = static_cast<unsigned>(spacing);
  const auto last = static_cast<unsigned>(layout.samples - 1 - sample);
  const std::int64_t* inverse = layout.inverse + first;
  std::int64_t bags[kSamples];
  ColumnPack<kCount> rows[kSamples];
  bool are_sound = true;
#pragma unroll
  for (unsigned k = 0; k < kSamples; ++k) bags[k] = inverse[std::min(k * step, last)];
#pragma unroll
  for (int k = 0; k < kSamples; ++k) {
    const bool is_sound = in_range(bags[k], feature.bags);
    are_sound &= is_sound;
    rows[k] = ColumnPack<kCount>::load(from + (is_sound ? bags[k] : 0) * feature.dim);
  }
  // Counting in packs shows nvcc that each store is aligned, or it would split them.
  const std::int64_t packs_apart = spacing * (layout.width / kCount);
#pragma unroll
  for (unsigned k = 0; k < kSamples; ++k) {
    if (k * step <= last) rows[k].store(output + (thread_in_grid() + k * packs_apart) * kCount);
  }
  for (unsigned later = 0; !are_sound && later <= last; later += step) {
    if (!in_range(inverse[later], feature.bags))
      faults.note(Fault::bad_inverse_index, first + later);
  }
}

/// The stretch [first, end) of the sorted samples that have one bag.
struct alignas(8) SampleRun {
  std::int32_t first;
  std::int32_t end;
};

/// A bag with at least this many samples is summed by blocks of its own.
constexpr int kPopular = 128;

/// The positions in the inverse indices, in the order of the index that each one holds. Positions
/// go by feature and then by sample, so the samples of each bag are adjacent and in order.
struct SortedSamples {
  __device__ int feature_at(std::int64_t at) const {
    return sorted.positions[at] / static_cast<int>(layout.samples);
  }
  /// The bag of the sample at a place of the order, or -1 for a bad index or a place outside.
  __device__ std::int64_t bag_at(std::int64_t at) const {
    if (!in_range(at, layout.samples * layout.count)) return -1;
    const ExpansionLayout::Feature& feature = layout.features[feature_at(at)];
    return sorted.keys[at] < feature.bags ? feature.first_bag + sorted.keys[at] : -1;
  }

  ExpansionLayout layout;
  Keyed<std::int32_t> sorted;
  SampleRun* runs;  ///< By bag.
};

/// Reads one pack of the gradients of every `spacing`th sample of a run, `kRows` samples at a time.
/// The positions of the next ones are in flight together with the rows.
template <int kCount>
class GradientReader {
 public:
  static constexpr int kRows = 4;

  __device__ GradientReader(const SortedSamples& samples, const float* grad_output, int feature,
                            int column, std::int64_t first, std::int64_t end, int spacing)
      : positions_(samples.sorted.positions),
        from_(grad_output + samples.layout.features[feature].first_column + column),
        width_(samples.layout.width),
        first_position_(static_cast<int>(feature * samples.layout.samples)),
        spacing_(spacing),
        at_(first),
        end_(end) {
    look_ahead();
  }

  /// Reads the next rows. Those past the run's end are 0, which changes no sum that starts at 0.
  __device__ void read(ColumnPack<kCount> (&rows)[kRows]) {
#pragma unroll
    for (int k = 0; k < kRows; ++k) {
      rows[k] = {};
      if (next_[k] >= 0)
        rows[k] = ColumnPack<kCount>::load(from_ + (next_[k] - first_position_) * width_);
    }
    look_ahead();
  }

 private:
  __device__ void look_ahead() {
#pragma unroll
    for (int& position : next_) {
      position = at_ < end_ ? positions_[at_] : -1;
      at_ += spacing_;
    }
  }

  const std::int32_t* positions_;
  const float* from_;
  std::int64_t width_;
  int first_position_;
  int spacing_;
  std::int64_t at_;
  std::int64_t end_;
  int next_[kRows];
};

/// Sums the gradients of the bags that are not popular, with one thread for each pack of the
/// result.
template <int kCount>
EMBSIM_KERNEL sum_bags(const SortedSamples samples, const float* grad_output,
                       const View<float> grad_pooled) {
  using Reader = GradientReader<kCount>;
  const ExpansionLayout& layout = samples.layout;
  const std::int64_t start = thread_in_grid() * kCount;
  if (start >= grad_pooled.size()) return;
  const int f = last_started(0, layout.count - 1,
                             [&](int k) { return layout.features[k].first_pooled <= start; });
  const ExpansionLayout::Feature feature = layout.features[f];
  const std::int64_t bag = (start - feature.first_pooled) / feature.dim;
  const auto column = static_cast<int>(start - feature.first_pooled - bag * feature.dim);
  const SampleRun run = samples.runs[feature.first_bag + bag];
  if (run.end - run.first >= kPopular) return;

  Reader reader(samples, grad_output, f, column, run.first, run.end, 1);
  double sums[kCount] = {};
  for (int left = run.end - run.first; left > 0; left -= Reader::kRows) {
    ColumnPack<kCount> rows[Reader::kRows];
    reader.read(rows);
#pragma unroll
    for (const ColumnPack<kCount>& row : rows) {
#pragma unroll
      for (int c = 0; c < kCount; ++c) sums[c] += row.values[c];
    }
  }
  ColumnPack<kCount> result;
#pragma unroll
  for (int c = 0; c < kCount; ++c) result.values[c] = static_cast<float>(sums[c]);
  result.store(grad_pooled.data() + start);
}

/// The columns of a popular bag that one block sums.
constexpr int kSliceColumns = 16;

/// Sums the gradients of the popular bags. There are `slices` blocks for every `kPopular`th place
/// of the order. A popular bag covers at least one such place, and the blocks of the first one take
/// it.
template <int kCount>
EMBSIM_KERNEL sum_popular_bags(const SortedSamples samples, int slices, const float* grad_output,
                               float* grad_pooled) {
  using Reader = GradientReader<kCount>;
  constexpr int kRowThreads = kSliceColumns / kCount;
  constexpr int kRowsAtOnce = kBlockThreads / kRowThreads;
  constexpr int kLot = Reader::kRows * kRowsAtOnce;
  __shared__ ColumnPack<kCount> lot[kLot][kRowThreads];

  const std::int64_t at = std::int64_t{blockIdx.x / slices} * kPopular;
  const std::int64_t bag = samples.bag_at(at);
  if (bag < 0) return;
  const SampleRun run = samples.runs[bag];
  const int f = samples.feature_at(at);
  const ExpansionLayout::Feature feature = samples.layout.features[f];
  const int first_column = static_cast<int>(blockIdx.x % slices) * kSliceColumns;
  if (run.end - run.first < kPopular || run.first <= at - kPopular || first_column >= feature.dim)
    return;

  const int thread = static_cast<int>(threadIdx.x);
  const int row = thread / kRowThreads;
  const int column = first_column + thread % kRowThreads * kCount;
  const bool adds = thread < kSliceColumns && first_column + thread < feature.dim;
  Reader reader(samples, grad_output, f, column, std::int64_t{run.first} + row,
                column < feature.dim ? run.end : 0, kRowsAtOnce);
  ColumnPack<kCount> rows[Reader::kRows];
  reader.read(rows);
  double sum = 0;
  for (int left = run.end - run.first; left > 0; left -= kLot) {
#pragma unroll
    for (int k = 0; k < Reader::kRows; ++k)
      lot[k * kRowsAtOnce + row][thread % kRowThreads] = rows[k];
    __syncthreads();
    reader.read(rows);
    if (adds) {
      const int count = left < kLot ? left : kLot;
#pragma unroll 8
      for (int r = 0; r < count; ++r) sum += lot[r][thread / kCount].values[thread % kCount];
    }
    __syncthreads();
  }
  if (!adds) return;
  grad_pooled[feature.first_pooled + (bag - feature.first_bag) * feature.dim + first_column +
              thread] = static_cast<float>(sum);
}

/// Checks and sorts the inverse indices, and finds the run of each bag. The keys leave the feature
/// out, so that more features take no more passes of the sort.
SortedSamples sort_samples(GpuStream& gpu, const Expansion& expansion) {
  const ExpansionLayout layout(gpu, expansion);
  const std::int64_t n = expansion.inverse_indices.size();
  std::int64_t most_bags = 0;  // Also the key of a bad index.
  for (int f = 0; f < layout.count; ++f)
    most_bags = std::max(most_bags, expansion.shape.batch_size(f, 0));

  auto& sort = gpu.workspace<PairSort<std::int32_t>>();
  const Keyed<std::int32_t> unsorted = sort.unsorted(n);
  const FaultLog faults = gpu.faults();
  gpu.for_each(n, [=] EMBSIM_DEVICE(std::int64_t i) {
    const bool is_sound = layout.is_sound(i);
    if (!is_sound) faults.note(Fault::bad_inverse_index, i);
    unsorted.set(i, static_cast<std::int32_t>(is_sound ? layout.inverse[i] : most_bags));
  });

  const View<SampleRun> runs = gpu.workspace<Buffer<SampleRun>>().resize(expansion.shape.bags());
  gpu.fill(runs, 0);
  const SortedSamples samples{layout, sort.sorted(gpu, bits_for(most_bags)), runs.data()};
  gpu.for_each(n + 1, [=] EMBSIM_DEVICE(std::int64_t at) {
    const std::int64_t before = samples.bag_at(at - 1);
    const std::int64_t bag = samples.bag_at(at);
    if (before == bag) return;
    if (before >= 0) samples.runs[before].end = static_cast<std::int32_t>(at);
    if (bag >= 0) samples.runs[bag].first = static_cast<std::int32_t>(at);
  });
  return samples;
}

}  // namespace

void expand_pooled(Stream& stream, const Expansion& expansion, View<const float> pooled,
                   View<float> output) {
  auto& gpu = static_cast<GpuStream&>(stream);
  const ExpansionLayout layout(gpu, expansion);
  with_widest_pack(expansion, pooled.data(), output.data(), [&](auto count) {
    constexpr int kCount = decltype(count)::value;
    const auto spacing = ceil_div<std::int64_t>(layout.samples, kSamplesInFlight<kCount>);
    gpu.launch_threads("copy_rows", copy_rows<kCount>, spacing * (layout.width / kCount), layout,
                       spacing, pooled.data(), output.data(), gpu.faults());
  });
}

void expand_pooled_backward(Stream& stream, const Expansion& expansion,
                            View<const float> grad_output, View<float> grad_pooled) {
  auto& gpu = static_cast<GpuStream&>(stream);
  const SortedSamples samples = sort_samples(gpu, expansion);
  if (grad_pooled.empty()) return;
  with_widest_pack(expansion, grad_output.data(), grad_pooled.data(), [&](auto count) {
    constexpr int kCount = decltype(count)::value;
    gpu.launch_threads("sum_bags", sum_bags<kCount>, grad_pooled.size() / kCount, samples,
                       grad_output.data(), grad_pooled);
    const int slices = ceil_div(std::ranges::max(expansion.dims), kSliceColumns);
    gpu.launch("sum_popular_bags", sum_popular_bags<kCount>,
               ceil_div<std::int64_t>(expansion.inverse_indices.size(), kPopular) * slices, samples,
               slices, grad_output.data(), grad_pooled.data());
  });
}

}  // namespace embsim::EMBSIM_GPU
