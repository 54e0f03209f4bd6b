#include <algorithm>

#include "core/ops/forward_segments.h"
#include "gpu/kernels/jagged.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/packs.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {
namespace {

constexpr int kPacksInFlight = 4;

struct GatherParams {
  const ForwardSegment* features;
  int feature_count;
  int dim;
  RowCoding coding;
  Jagged batch;
  CachedRows cache;
  Output output;
  FaultLog faults;
};

/// Copies rows without pooling. One thread finds the row of one index. The warp then copies its 32
/// rows as one run of packs, since they are adjacent in the output, so that no lane idles whatever
/// the width.
template <class RowPack>
EMBSIM_KERNEL gather_rows(const GatherParams params) {
  constexpr int kCount = RowPack::kCount;
  const Jagged& batch = params.batch;
  const std::int64_t i = thread_in_grid();
  const std::int64_t block_start = i - threadIdx.x;
  const FeatureFinder finder(params.features, params.feature_count, batch.offsets, block_start,
                             block_start + kBlockThreads - 1);

  RowHandle my_row = 0;
  if (i < batch.indices.size()) {
    const ForwardSegment& feature = finder.at(i);
    const Row index = batch.indices[i];
    if (in_range(index, feature.rows)) {
      my_row = handle_of(feature.find(params.cache, params.cache.line_of(i), index));
    } else if (index != kPruned) {
      params.faults.note(Fault::index_outside_table, i);
    }
  }

  const std::int64_t warp_start = i - lane_in_warp();
  const auto rows = std::clamp<std::int64_t>(batch.indices.size() - warp_start, 0, +kWarpLanes);
  const unsigned packs_per_row = params.dim / kCount;
  const unsigned packs = static_cast<unsigned>(rows) * packs_per_row;
  for (unsigned first = 0; first < packs; first += kPacksInFlight * kWarpLanes) {
    RowPack loaded[kPacksInFlight] = {};
#pragma unroll
    for (int p = 0; p < kPacksInFlight; ++p) {
      const unsigned pack = first + p * kWarpLanes + lane_in_warp();
      const auto owner = static_cast<int>(pack / packs_per_row);
      const RowHandle row = __shfl_sync(kWholeWarp, my_row, owner);
      if (pack < packs && row != 0) {
        loaded[p] =
            RowPack::load(row, static_cast<int>(pack % packs_per_row * kCount), params.coding);
      }
    }
#pragma unroll
    for (int p = 0; p < kPacksInFlight; ++p) {
      const unsigned pack = first + p * kWarpLanes + lane_in_warp();
      if (pack < packs) {
        params.output.store(warp_start * params.dim + std::int64_t{pack} * kCount,
                            loaded[p].unpack());
      }
    }
  }
  batch.check_offsets(batch.indices.size(), false, params.faults);
}

struct ChooseGatherKernel {
  template <class RowPack>
  auto operator()(RowPack /*pack*/) const {
    return &gather_rows<RowPack>;
  }
};

}  // namespace

void tbe_forward_unpooled(Stream& stream, const ForwardArgs& args, const CachedRows& cache,
                          AnyView output) {
  auto& gpu = static_cast<GpuStream&>(stream);
  thread_local std::vector<ForwardSegment> features;  // Kept, so that a call does not allocate.
  list_segments(args, features);

  PackKind pack = pack_for(features[0], cache);
  for (const ForwardSegment& feature : features) pack = std::min(pack, pack_for(feature, cache));
  gpu.launch_threads(
      "gather_rows", with_pack(pack, ChooseGatherKernel()), args.batch.indices.size(),
      GatherParams{upload_table(gpu, features), static_cast<int>(features.size()), features[0].dim,
                   features[0].coding, Jagged(args.batch), cache, Output(output), gpu.faults()});
}

}  // namespace embsim::EMBSIM_GPU
