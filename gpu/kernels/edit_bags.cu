#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "core/ops/padding.h"
#include "core/portable/bag_steps.h"
#include "gpu/kernels/jagged.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/scan.h"
#include "gpu/kernels/segments.h"

// A block writes a tile of the result's ids, and each thread takes its four ids through all the
// steps of their feature, so a whole chain of edits reads and writes each id once. The block keeps
// its features' steps and position weights in shared memory. If the edits keep the offsets, that is
// the only kernel. Otherwise a thread first measures each bag, and a scan gives the new offsets.
// The host waits for neither: the result is padded up to its bound, and the scan leaves the true
// length in pinned memory for whoever asks.

namespace embsim::EMBSIM_GPU {
namespace {

using portable::BagWindow;

/// The steps of all features of the result.
struct Steps {
  const BagStep* steps;
  int features;
  int per_feature;
  bool weighs;  ///< Whether any step has position weights.
};

/// The steps of a tile's features. They are copied to shared memory if they fit, and so are the
/// position weights of each step that needs no more than its share of the room.
class TileSteps {
  static constexpr int kSteps = 64;
  static constexpr int kWeights = 1024;
  static constexpr int kStepWords = sizeof(BagStep) / sizeof(std::uint64_t);

 public:
  struct Shared {
    std::uint64_t words[kSteps * kStepWords];  // A `__shared__` type cannot have a constructor.
    float weights[kWeights];
  };

  /// Takes the features from `first` to `last`, of which the last may be the padding. The whole
  /// block calls.
  __device__ TileSteps(Shared& shared, const Steps& all, int first, int last)
      : steps_(all.steps + std::int64_t{first} * all.per_feature),
        first_(first),
        per_feature_(all.per_feature) {
    const auto count = std::int64_t{std::min(last + 1, all.features) - first} * per_feature_;
    if (count == 0 || count > kSteps) return;
    for (int w = static_cast<int>(threadIdx.x); w < count * kStepWords; w += kBlockThreads)
      shared.words[w] = reinterpret_cast<const std::uint64_t*>(steps_)[w];
    __syncthreads();
    auto* staged = reinterpret_cast<BagStep*>(shared.words);
    if (all.weighs) stage_weights(staged, static_cast<int>(count), shared.weights);
    steps_ = staged;
  }

  __device__ const BagStep* of(int feature) const {
    return steps_ + std::int64_t{feature - first_} * per_feature_;
  }

 private:
  /// A warp copies the position weights of one step, and points the step at the copy.
  __device__ static void stage_weights(BagStep* steps, int count, float* room) {
    const int share = kWeights / count;
    for (int s = static_cast<int>(threadIdx.x / kWarpLanes); s < count; s += kBlockWarps) {
      BagStep& step = steps[s];
      if (step.kind != BagStep::Kind::weigh || step.count > share) continue;
      float* copy = room + std::int64_t{s} * share;
      for (int p = lane_in_warp(); p < step.count; p += kWarpLanes)
        copy[p] = step.position_weights[p];
      __syncwarp();
      if (lane_in_warp() == 0) step.position_weights = copy;
    }
    __syncthreads();
  }

  const BagStep* steps_;
  int first_;
  int per_feature_;
};

/// The bag of the input from which a bag of the result is made.
struct alignas(16) Source {
  std::int32_t first;
  std::int32_t length;
  std::int64_t first_kept;  ///< The place at which the final `BagWindow` starts.
};

/// Writes the source and the length of each bag of the result, with one thread for each.
EMBSIM_KERNEL measure_bags(const Jagged input, const Steps steps, const std::int32_t* first_bags,
                           const std::int32_t* first_source_bags, std::int64_t bags,
                           Source* sources, std::int32_t* lengths, const FaultLog faults) {
  input.check_offsets(input.indices.size(), false, faults);
  const std::int64_t bag = thread_in_grid();
  if (bag >= bags) return;
  const int f = last_started(0, steps.features - 1, [&](int k) { return first_bags[k] <= bag; });
  const Jagged::Range range = input[first_source_bags[f] + (bag - first_bags[f])];
  const BagWindow window = portable::final_window(
      range.length, steps.steps + std::int64_t{f} * steps.per_feature, steps.per_feature);
  sources[bag] = {static_cast<std::int32_t>(range.first), static_cast<std::int32_t>(range.length),
                  window.first};
  lengths[bag] = static_cast<std::int32_t>(std::min<std::int64_t>(window.length(), INT32_MAX));
}

/// An id with its weight.
struct Lookup {
  RawId id = kPruned;
  float weight = 0;
};

__device__ Lookup load_lookup(const Jagged& input, std::int64_t i) {
  return {input.indices[i], input.weights == nullptr ? 1.0F : input.weights[i]};
}

/// Takes the lookup at a place of a bag through the bag's steps. `window` starts as the source's.
__device__ Lookup edited(Lookup lookup, std::int64_t place, BagWindow window, int bag,
                         const BagStep* steps, int count) {
  using Kind = BagStep::Kind;
#pragma unroll 1
  for (int s = 0; s < count; ++s) {
    const BagStep& step = steps[s];
    if (step.kind == Kind::hash) {
      lookup.id = step.hash.wide(lookup.id);
    } else if (step.kind == Kind::clamp) {
      lookup.id = portable::clamped(lookup.id, step.rows);
    } else if (step.kind == Kind::weigh) {
      lookup.weight *= portable::position_weight(step, place - window.first);
    } else {
      if (step.kind == Kind::negatives && place >= window.end)
        lookup = {step.draws_for(bag).skip(place - window.end).below(step.rows), 1};
      window.take(step);
    }
  }
  return lookup;
}

struct WriteParams {
  Jagged input;
  Steps steps;
  IntArray first_bags;    ///< Each feature's first bag in the result, and the number of bags.
  IntArray offsets;       ///< The result's offsets, or the input's if those are kept.
  const Source* sources;  ///< By bag of the result, unless the offsets are kept.
  View<RawId> ids;
  float* weights;  ///< Null if the result has none.
};

/// Writes the block's tile of the result. The whole block calls.
template <bool kKeepsLayout>
__device__ void write_tile(const WriteParams& params, const IdTile tile) {
  using FeatureOfBag = SegmentFinder<kBlockThreads>;
  __shared__ BagFinder::Shared shared_bags;
  __shared__ FeatureOfBag::Shared shared_features;
  __shared__ TileSteps::Shared shared_steps;

  // Ids that stay where they are can be on their way while the block searches.
  Lookup lookups[kTileItems];
#pragma unroll
  for (int k = 0; k < kTileItems; ++k) {
    if (kKeepsLayout && tile.has(k)) lookups[k] = load_lookup(params.input, tile.at(k));
  }

  const BagFinder bags(shared_bags, params.offsets, tile.first, tile.last);
  const FeatureOfBag features(shared_features, params.first_bags, bags.first_segment(),
                              bags.last_segment());
  const bool spans_features = features.first_segment() != features.last_segment();
  const bool needs_bags = !kKeepsLayout || params.steps.weighs || spans_features;
  if (needs_bags) bags.stage();
  if (spans_features) features.stage();
  const TileSteps steps(shared_steps, params.steps, features.first_segment(),
                        features.last_segment());

  InSegment in_bag[kTileItems] = {};
  Source sources[kTileItems] = {};
#pragma unroll
  for (int k = 0; k < kTileItems; ++k) {
    if (needs_bags) in_bag[k] = bags.find(std::min(tile.at(k), tile.last));
  }
  if constexpr (!kKeepsLayout) {
#pragma unroll
    for (int k = 0; k < kTileItems; ++k) {
      if (in_bag[k].segment + 1 < params.offsets.size())
        sources[k] = params.sources[in_bag[k].segment];
    }
#pragma unroll
    for (int k = 0; k < kTileItems; ++k) {
      const std::int64_t place = sources[k].first_kept + in_bag[k].position;
      if (place < sources[k].length)
        lookups[k] = load_lookup(params.input, sources[k].first + place);
    }
  }

#pragma unroll
  for (int k = 0; k < kTileItems; ++k) {
    if (!tile.has(k)) break;
    const int bag = in_bag[k].segment;
    const int feature = spans_features ? features.find(bag).segment : features.first_segment();
    const Lookup lookup =
        feature == params.steps.features
            ? Lookup{}
            : edited(lookups[k], sources[k].first_kept + in_bag[k].position, {0, sources[k].length},
                     bag, steps.of(feature), params.steps.per_feature);
    params.ids[tile.at(k)] = lookup.id;
    if (params.weights != nullptr) params.weights[tile.at(k)] = lookup.weight;
  }
}

/// Writes a result that has the input's offsets, which the grid also checks and copies.
EMBSIM_KERNEL map_ids(const WriteParams params, std::int64_t* offsets, const FaultLog faults) {
  const IdTile tile(params.ids.size());
  if (!tile.empty()) write_tile<true>(params, tile);
  const Jagged& input = params.input;
  const std::int64_t i = thread_in_grid();
  if (i < input.offsets.size()) offsets[i] = input.offsets[i];
  input.check_offsets(input.indices.size(), false, faults);
}

/// Writes the ids of a result whose bags have been measured.
EMBSIM_KERNEL gather_ids(const WriteParams params) {
  write_tile<false>(params, IdTile(params.ids.size()));
}

/// A length that a kernel writes to pinned memory, with the event that follows that kernel.
class PinnedLength final : public PendingLength {
 public:
  explicit PinnedLength(const Backend& backend) : word_(backend, 1, Residence::host) {}

  std::int64_t* word() const { return word_.data(); }
  /// Notes that the kernel that writes `word` is now in the stream's queue.
  void expect(Stream& stream) {
    written_ = record_event(stream);
    has_arrived_ = false;
  }

  std::int64_t wait() const override {
    if (!has_arrived_) written_->wait();
    has_arrived_ = true;
    return *word();
  }

 private:
  Buffer<std::int64_t> word_;
  std::unique_ptr<Event> written_;
  mutable std::atomic<bool> has_arrived_ = false;
};

struct EditWorkspace {
  /// A length that no batch or view holds any more, or else a new one.
  std::shared_ptr<PinnedLength> free_length() {
    const auto free = std::ranges::find(pending, 1, &std::shared_ptr<PinnedLength>::use_count);
    return free != pending.end() ? *free
                                 : pending.emplace_back(std::make_shared<PinnedLength>(backend));
  }

  const Backend& backend;
  Buffer<Source> sources{backend};
  Buffer<std::int32_t> lengths{backend};
  std::vector<std::shared_ptr<PinnedLength>> pending{};
};

/// Turns lengths into offsets, and writes the last one to `total` too, unless that is null. Only
/// bad offsets in the input can lead past `most_ids`, where the offsets then stop.
void write_offsets(GpuStream& gpu, View<const std::int32_t> lengths, std::int64_t most_ids,
                   std::int64_t* offsets, std::int64_t* total) {
  const auto load = [=] EMBSIM_DEVICE(std::int64_t bag) {
    return static_cast<ScanValue>(lengths[bag]);
  };
  const auto store = [=] EMBSIM_DEVICE(std::int64_t bag, ScanValue before, ScanValue length) {
    const std::int64_t end = std::min(static_cast<std::int64_t>(before + length), most_ids);
    if (bag == 0) offsets[0] = 0;
    offsets[bag + 1] = end;
    if (bag + 1 == lengths.size() && total != nullptr) *total = end;
  };
  scan(gpu, "sum_lengths", lengths.size(), load, store);
}

}  // namespace

void edit_bags(Stream& stream, const BagEdits& edits, BackendBatch& out) {
  auto& gpu = static_cast<GpuStream&>(stream);
  const Jagged input(edits.batch);
  const int features = out.shape.features();
  const Steps steps{upload_table(gpu, edits.steps), features, edits.steps_per_feature,
                    std::ranges::count(edits.steps, BagStep::Kind::weigh, &BagStep::kind) > 0};
  // One table has the features' first bags and the number of bags, and then their sources' first.
  const std::int32_t* first_bags = upload_table(gpu, 2 * features + 1, [&](int entry) {
    return static_cast<std::int32_t>(
        entry <= features ? out.shape.first_bag(entry)
                          : edits.batch.shape.first_bag(edits.sources[entry - features - 1]));
  });
  const auto params_for = [&](ConstAnyView offsets, const Source* sources,
                              const std::shared_ptr<const PendingLength>& length) {
    return WriteParams{
        input,
        steps,
        IntArray(View(first_bags, features + 1, kMemory)),
        IntArray(offsets),
        sources,
        out.indices.resize(edits.most_ids, length),
        edits.weighted ? out.per_sample_weights.resize(edits.most_ids, length).data() : nullptr};
  };
  refuse_captured_padding(stream, edits.batch);
  if (edits.keeps_layout) {
    return gpu.launch("map_ids", map_ids, tiles_for(edits.most_ids, input.offsets),
                      params_for(edits.batch.offsets, nullptr, edits.batch.pending_length),
                      out.offsets.data(), gpu.faults());
  }

  auto& scratch = gpu.workspace<EditWorkspace>();
  if (!edits.is_exact)
    gpu.refuse_capture("a postproc that drops ids", "the host must learn the result's length");
  const std::int64_t bags = out.shape.bags();
  gpu.launch_threads("measure_bags", measure_bags, std::max(bags, input.offsets.size()), input,
                     steps, first_bags, first_bags + features + 1, bags,
                     scratch.sources.resize(bags).data(), scratch.lengths.resize(bags).data(),
                     gpu.faults());
  const std::shared_ptr<PinnedLength> length = edits.is_exact ? nullptr : scratch.free_length();
  write_offsets(gpu, scratch.lengths.view(), edits.most_ids, out.offsets.data(),
                length ? length->word() : nullptr);
  if (length) length->expect(stream);
  if (edits.most_ids == 0) return;
  gpu.launch("gather_ids", gather_ids, tiles_for(edits.most_ids),
             params_for(out.offsets.view(), scratch.sources.data(), length));
}

}  // namespace embsim::EMBSIM_GPU
