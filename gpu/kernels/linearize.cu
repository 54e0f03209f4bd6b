#include "core/portable/linearize.h"
#include "gpu/kernels/jagged.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {
namespace {

constexpr int kIdsPerThread = 4;
constexpr int kIdsPerBlock = kIdsPerThread * kBlockThreads;

struct Feature {
  std::int64_t first_bag;
  LinearId first_id;  ///< Negative if it is uncached.
  std::int64_t rows;

  bool operator==(const Feature&) const = default;
};

struct LinearizeParams {
  const Feature* features;
  int feature_count;
  LinearId sentinel;
  Jagged batch;
  std::int64_t base_offset;
  LinearId* out;
  FaultLog faults;
};

/// Writes each index's linear id. A block takes a run of `kIdsPerBlock` indices, interleaved over
/// its threads. Their loads are in flight while the block works out which features the run belongs
/// to.
EMBSIM_KERNEL linearize(const LinearizeParams params) {
  const Jagged& batch = params.batch;
  const std::int64_t first = std::int64_t{blockIdx.x} * kIdsPerBlock;
  Row indices[kIdsPerThread];
#pragma unroll
  for (int k = 0; k < kIdsPerThread; ++k) {
    const std::int64_t i = first + (k * kBlockThreads + threadIdx.x);
    indices[k] = i < batch.indices.size() ? batch.indices[i] : kPruned;
  }

  const std::int64_t start = params.base_offset + first;
  const FeatureFinder finder(params.features, params.feature_count, batch.offsets, start,
                             start + kIdsPerBlock - 1);
#pragma unroll
  for (int k = 0; k < kIdsPerThread; ++k) {
    const std::int64_t i = first + (k * kBlockThreads + threadIdx.x);
    if (i >= batch.indices.size()) break;
    const Feature& feature = finder.at(params.base_offset + i);
    const bool present = in_range(indices[k], feature.rows);
    if (!present && feature.first_id >= 0 && indices[k] >= 0) {
      params.faults.note(Fault::index_outside_table, i);
    }
    params.out[i] = present ? feature.first_id + indices[k] : params.sentinel;
  }
  batch.check_offsets(params.base_offset + batch.indices.size(), true, params.faults);
}

}  // namespace

void linearize_cache_indices(Stream& stream, const CacheSpace& space, const JaggedView& batch,
                             LinearIdView out, std::int64_t indices_base_offset) {
  auto& gpu = static_cast<GpuStream&>(stream);
  const Feature* features = upload_table(gpu, space.features(), [&](int f) {
    return Feature{batch.shape.first_bag(f), space.first_id(f),
                   space.is_cached(f) ? space.rows(f) : 0};
  });
  gpu.launch("linearize", linearize, ceil_div<std::int64_t>(out.size(), kIdsPerBlock),
             LinearizeParams{features, space.features(), space.sentinel(), Jagged(batch),
                             indices_base_offset, out.data(), gpu.faults()});
}

void linearize_cache_indices_from_row_idx(Stream& stream, const CacheSpace& space,
                                          ConstAnyView features, ConstAnyView rows, AnyView out) {
  portable::linearize_cache_indices_from_row_idx<GpuStream>(stream, space, features, rows, out);
}

}  // namespace embsim::EMBSIM_GPU
