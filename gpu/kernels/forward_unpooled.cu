#include <algorithm>

#include "core/ops/forward_segments.h"
#include "gpu/kernels/coded_rows.h"
#include "gpu/kernels/jagged.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/packs.h"
#include "gpu/kernels/stream.h"

// Lookups without pooling. One thread finds the row of one index, and its warp then writes its 32
// rows, which are adjacent in the output.

namespace embsim::EMBSIM_GPU {
namespace {

constexpr int kPacksInFlight = 4;

struct GatherParams {
  const ForwardSegment* features;
  int feature_count;
  int dim;
  Jagged batch;
  CachedRows cache;
  Output output;
  FaultLog faults;
};

/// The row that one index names. Without a feature, there is no row.
struct Lookup {
  const ForwardSegment* feature = nullptr;
  Row index = kPruned;
};

/// Reads and checks this thread's index. The whole block calls.
__device__ Lookup lookup_of_thread(const GatherParams& params) {
  const Jagged& batch = params.batch;
  const std::int64_t i = thread_in_grid();
  const std::int64_t block_start = i - threadIdx.x;
  const FeatureFinder finder(params.features, params.feature_count, batch.offsets, block_start,
                             block_start + kBlockThreads - 1);
  if (i >= batch.indices.size()) return {};
  const ForwardSegment& feature = finder.at(i);
  const Row index = batch.indices[i];
  if (in_range(index, feature.rows)) return {&feature, index};
  if (index != kPruned) params.faults.note(Fault::index_outside_table, i);
  return {};
}

/// Copies rows of floats. A warp takes its rows as one run of packs, so that no lane idles whatever
/// the width.
template <class RowPack>
EMBSIM_KERNEL gather_rows(const GatherParams params) {
  constexpr int kCount = RowPack::kCount;
  const Jagged& batch = params.batch;
  const std::int64_t i = thread_in_grid();
  const auto [feature, index] = lookup_of_thread(params);
  const RowHandle my_row =
      feature == nullptr ? 0
                         : handle_of(feature->find(params.cache, params.cache.line_of(i), index));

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
        loaded[p] = RowPack::load(row, static_cast<int>(pack % packs_per_row * kCount));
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

/// Decodes quantised rows. A team takes the rows of its own lanes, a few at a time.
EMBSIM_KERNEL gather_coded_rows(const GatherParams params, const CodedLayout layout) {
  const Jagged& batch = params.batch;
  const auto [feature, index] = lookup_of_thread(params);
  const CodedRow my_row = feature == nullptr ? CodedRow{} : CodedRow::of(*feature, index);
  const std::int64_t team_start = thread_in_grid() - layout.member();
  const auto rows = std::clamp<std::int64_t>(batch.indices.size() - team_start, 0, layout.lanes);
  StagedRows& staged = StagedRows::of_warp();

  for (int first = 0; __any_sync(kWholeWarp, first < rows); first += layout.turns) {
    const bool is_due = in_range(layout.member() - first, layout.turns);
    for (int tile = 0; tile < layout.tiles; ++tile) {
      staged.load(layout, tile, is_due ? my_row : CodedRow{}, 1);
      for (int turn = first; turn < first + layout.turns && turn < rows; ++turn) {
        QuadValues quads[kLaneQuads] = {};
        staged.decode(layout, tile, turn,
                      [&](int q, const QuadValues& quad, float /*weight*/) { quads[q] = quad; });
        const StoredRow out = params.output.row((team_start + turn) * layout.dim);
#pragma unroll
        for (int q = 0; q < kLaneQuads; ++q) store_quad(out, layout.columns(tile, q), quads[q]);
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

  const GatherParams params{upload_table(gpu, features),
                            static_cast<int>(features.size()),
                            features[0].dim,
                            Jagged(args.batch),
                            cache,
                            Output(output),
                            gpu.faults()};
  const std::int64_t threads = params.batch.threads_to_check();

  if (features[0].dtype == DType::uint8) {
    int alignment = kChunkBytes;
    for (const ForwardSegment& feature : features) {
      alignment = std::min(alignment, CodedLayout::alignment_of(feature));
    }
    return gpu.launch_threads("gather_coded_rows", gather_coded_rows, threads, params,
                              CodedLayout(features[0], alignment));
  }
  PackKind pack = pack_for(features[0], cache);
  for (const ForwardSegment& feature : features) pack = std::min(pack, pack_for(feature, cache));
  gpu.launch_threads("gather_rows", with_pack(pack, ChooseGatherKernel()), threads, params);
}

}  // namespace embsim::EMBSIM_GPU
