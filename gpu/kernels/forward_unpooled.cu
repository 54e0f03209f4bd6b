#include <algorithm>

#include "core/forward_segments.h"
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
  Jagged batch;
  Output output;
  FaultLog faults;
};

/// Each lane finds the row of one index. The warp then copies its 32 rows as one run of packs,
/// since they are adjacent in the output, so that no lane idles whatever the width.
template <class Stored, int kCount>
EMBSIM_KERNEL gather_rows(const GatherParams params) {
  const Jagged& batch = params.batch;
  const std::int64_t i = thread_in_grid();
  const std::int64_t block_start = i - threadIdx.x;
  const FeatureFinder finder(params.features, params.feature_count, batch.offsets, block_start,
                             block_start + kBlockThreads - 1);

  std::uintptr_t my_row = 0;
  if (i < batch.indices.size()) {
    const ForwardSegment& feature = finder.at(i);
    const Row index = batch.indices[i];
    if (in_range(index, feature.rows)) {
      my_row = reinterpret_cast<std::uintptr_t>(static_cast<const Stored*>(feature.weights) +
                                                index * params.dim);
    } else if (index != kPruned) {
      params.faults.note(Fault::index_outside_table, i);
    }
  }

  const std::int64_t warp_start = i - lane_in_warp();
  const auto rows = std::clamp<std::int64_t>(batch.indices.size() - warp_start, 0, +kWarpLanes);
  const unsigned packs_per_row = params.dim / kCount;
  const unsigned packs = static_cast<unsigned>(rows) * packs_per_row;
  for (unsigned first = 0; first < packs; first += kPacksInFlight * kWarpLanes) {
    Pack<Stored, kCount> loaded[kPacksInFlight] = {};
#pragma unroll
    for (int p = 0; p < kPacksInFlight; ++p) {
      const unsigned pack = first + p * kWarpLanes + lane_in_warp();
      const auto owner = static_cast<int>(pack / packs_per_row);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): only numbers can be shuffled.
      const auto* row = reinterpret_cast<const Stored*>(__shfl_sync(kWholeWarp, my_row, owner));
      if (pack < packs && row != nullptr) {
        loaded[p] = Pack<Stored, kCount>::load(row + pack % packs_per_row * kCount);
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

struct GatherWorkspace {
  explicit GatherWorkspace(const Backend& backend) : table(backend) {}

  std::vector<ForwardSegment> features;
  DeviceTable<ForwardSegment> table;
};

struct ChooseGatherKernel {
  template <class Stored, int kCount>
  auto operator()(Pack<Stored, kCount> /*pack*/) const {
    return &gather_rows<Stored, kCount>;
  }
};

}  // namespace

void tbe_forward_unpooled(Stream& stream, const ForwardArgs& args, AnyView output) {
  auto& gpu = static_cast<GpuStream&>(stream);
  auto& scratch = gpu.workspace<GatherWorkspace>();
  std::vector<ForwardSegment>& features = scratch.features;
  list_segments(args, features);

  int count = kMaxDim;
  for (const ForwardSegment& feature : features) {
    count = std::min(count, pack_size(feature.weights, feature.dim, feature.dtype));
  }
  gpu.launch_threads(
      "gather_rows", with_pack(features[0].dtype, count, ChooseGatherKernel()),
      args.batch.indices.size(),
      GatherParams{scratch.table.upload(stream, features), static_cast<int>(features.size()),
                   features[0].dim, Jagged(args.batch), Output(output), gpu.faults()});
}

}  // namespace embsim::EMBSIM_GPU
