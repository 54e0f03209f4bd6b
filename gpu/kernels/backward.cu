#include <algorithm>

#include "core/portable/optimizers.h"
#include "core/portable/stochastic_rounding.h"
#include "gpu/kernels/gradients.h"
#include "gpu/kernels/jagged.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {
namespace {

/// A warp keeps a row and its gradient in shared memory up to this width, and else in global.
constexpr int kSharedDim = 256;
/// The most blocks that run when rows are wider than `kSharedDim`, which bounds the global scratch.
constexpr std::int64_t kMostWideBlocks = 256;

/// A `BackwardPlan` in the GPU's memory.
struct Plan {
  const PlannedTable* tables;
  const PlannedBags* bags;
  int bags_count;
  std::int64_t sentinel;
  CachedRows cache;
};

/// Writes each lookup's sort key and term. One thread takes one lookup, and finds its bag by
/// bisection, so that a long bag costs no more than a short one.
EMBSIM_KERNEL describe_lookups(const Plan plan, const Jagged batch, std::int64_t* keys,
                               std::int32_t* positions, Term* terms, const FaultLog faults) {
  batch.check_offsets(batch.indices.size(), false, faults);
  const std::int64_t i = thread_in_grid();
  if (i >= batch.indices.size()) return;
  const auto bag = last_started<std::int64_t>(
      0, batch.offsets.size() - 2, [&](std::int64_t b) { return batch.offsets[b] <= i; });
  const PlannedBags& bags = plan.bags[last_started(
      0, plan.bags_count - 1, [&](int s) { return plan.bags[s].first_bag <= bag; })];
  const PlannedTable& table = plan.tables[bags.table];
  const Row row = batch.indices[i];
  const bool present = in_range(row, table.rows);
  if (!present && row != kPruned) faults.note(Fault::index_outside_table, i);

  // Unsigned, since offsets that have just been reported may be anything.
  const std::uint64_t length = std::uint64_t{0} + batch.offsets[bag + 1] - batch.offsets[bag];
  keys[i] = present ? table.first_key + row : plan.sentinel;
  positions[i] = static_cast<std::int32_t>(i);
  terms[i] = bags.term(bag, static_cast<std::int64_t>(length), i);
}

/// Writes the gradient of each per-sample weight. One warp takes one lookup, and its lanes share
/// the columns of the dot product.
EMBSIM_KERNEL dot_terms(const Plan plan, const std::int64_t* keys, const Term* terms,
                        const GradOutput grad, std::int64_t count, float* out) {
  const std::int64_t i = thread_in_grid() / kWarpLanes;
  if (i >= count) return;
  const Term term = terms[i];
  const PlannedTable table = plan.tables[term.table];
  const bool present = keys[i] != plan.sentinel;
  const StoredRow row =
      plan.cache.find(plan.cache.line_of(i), table, present ? keys[i] - table.first_key : 0);
  const float dot = Warp{present ? table.dim : 0}.sum(
      [&](int c) { return grad[term.grad_start + c] * load_float(row.data, row.dtype, c); });
  if (lane_in_warp() == 0) out[i] = term.scale * dot;
}

/// Sums each full tile of one row's terms. One warp takes each stretch of `kTile` sorted lookups,
/// and its lanes share the columns. Full tiles start at least a tile apart, so at most one starts
/// in a warp's stretch.
EMBSIM_KERNEL sum_tiles(const Plan plan, const SortedTerms sorted) {
  const std::int64_t tile = thread_in_grid() / kWarpLanes;
  const std::int64_t last = (tile + 1) * SortedTerms::kTile - 1;
  if (last >= sorted.count) return;
  const std::int64_t key = sorted.keys[last];
  const auto start = last_started<std::int64_t>(
      0, last, [&](std::int64_t count) { return sorted.keys[count - 1] < key; });
  const std::int64_t first = last - (last - start) % SortedTerms::kTile;
  if (key == plan.sentinel || !sorted.is_one_key(first, key)) return;
  const int dim = plan.tables[sorted.terms[sorted.order[first]].table].dim;
  sorted.sum(first, first + SortedTerms::kTile, false, dim,
             sorted.tile_sums + tile * sorted.max_dim);
}

/// Updates the row of the lookup at `first`. `scratch` has room for two rows of this warp's own.
__device__ void update_row(const Plan& plan, const SortedTerms& sorted,
                           const portable::Update& update, std::int64_t first, float* scratch) {
  const int t = sorted.terms[sorted.order[first]].table;
  const PlannedTable& table = plan.tables[t];
  const Warp warp{table.dim};
  sorted.sum(first, sorted.count, true, warp.dim, scratch);

  const Row row = sorted.keys[first] - table.first_key;
  const StoredRow place = plan.cache.find(plan.cache.line_of(sorted.order[first]), table, row);
  const DType dtype = place.dtype;
  // Past the widest gradient, so that no two lanes ever share an element.
  float* weights = scratch + sorted.max_dim;
  warp.each([&](int c) { weights[c] = load_float(place.data, dtype, c); });
  portable::update_row(warp, update,
                       {weights, scratch, table.momentum1 + row * table.momentum1_width,
                        table.momentum2 + row * table.momentum2_width});

  const TableKey name = plan.cache.identity_of(t, row);
  const portable::StochasticRounding round(dtype, update.step_key, name.table, name.key);
  const bool rounds = update.stochastic_rounding && dtype != DType::fp32;
  const Output stored(place.data, dtype);
  warp.each([&](int c) { stored.store(c, Floats<1>{rounds ? round(weights[c], c) : weights[c]}); });
}

/// Sums each row's gradient and applies the optimizer. One thread looks at one sorted lookup. Each
/// warp then updates the rows whose lookups start among its 32, one row after another, with its
/// lanes sharing the columns.
EMBSIM_KERNEL update_rows(const Plan plan, const SortedTerms sorted, const portable::Update update,
                          float* wide_scratch, const FaultLog faults) {
  __shared__ float narrow_scratch[kBlockWarps][2 * kSharedDim];
  if (faults.any()) return;
  float* scratch = wide_scratch == nullptr
                       ? narrow_scratch[threadIdx.x / kWarpLanes]
                       : wide_scratch + thread_in_grid() / kWarpLanes * 2 * kMaxDim;
  const std::int64_t threads = std::int64_t{gridDim.x} * kBlockThreads;
  for (std::int64_t base = thread_in_grid() - lane_in_warp(); base < sorted.count;
       base += threads) {
    const std::int64_t i = base + lane_in_warp();
    const std::int64_t key = i < sorted.count ? sorted.keys[i] : plan.sentinel;
    const bool starts_row = key != plan.sentinel && (i == 0 || sorted.keys[i - 1] != key);
    for (unsigned left = __ballot_sync(kWholeWarp, starts_row); left != 0; left &= left - 1) {
      update_row(plan, sorted, update.current(), base + __ffs(left) - 1, scratch);
    }
  }
}

struct BackwardWorkspace {
  const Backend& backend;
  BackwardPlan plan{};
  Buffer<Term> terms{backend};
  Buffer<float> tile_sums{backend}, wide_scratch{backend};
};

}  // namespace

void tbe_backward(Stream& stream, const BackwardArgs& args, const ForwardArgs& lookup,
                  const CachedRows& cache) {
  auto& gpu = static_cast<GpuStream&>(stream);
  auto& scratch = gpu.workspace<BackwardWorkspace>();
  const std::int64_t n = args.batch.indices.size();
  scratch.plan.rebuild(args, lookup);
  const Plan plan{upload_table(gpu, scratch.plan.tables()), upload_table(gpu, scratch.plan.bags()),
                  static_cast<int>(scratch.plan.bags().size()), scratch.plan.sentinel(), cache};
  const Jagged batch(args.batch);
  const GradOutput grad{args.grad_output.data(), args.grad_output.dtype(),
                        args.optimizer.max_gradient};

  auto& sort = gpu.workspace<PairSort<>>();
  const Keyed<> lookups = sort.unsorted(n);
  gpu.launch_threads("describe_lookups", describe_lookups, n, plan, batch, lookups.keys,
                     lookups.positions, scratch.terms.resize(n).data(), gpu.faults());
  if (!args.grad_per_sample_weights.empty()) {
    gpu.launch_threads("dot_terms", dot_terms, n * kWarpLanes, plan, lookups.keys,
                       scratch.terms.data(), grad, n, args.grad_per_sample_weights.data());
  }
  const auto [keys, order] = sort.sorted(gpu, bits_for(plan.sentinel));

  const int max_dim = scratch.plan.max_dim();
  const std::int64_t tiles = n / SortedTerms::kTile;
  float* tile_sums = scratch.tile_sums.resize(tiles * max_dim).data();
  const SortedTerms sorted{keys,      order,  scratch.terms.data(), batch.weights, n, grad,
                           tile_sums, max_dim};
  if (tiles > 0) gpu.launch_threads("sum_tiles", sum_tiles, tiles * kWarpLanes, plan, sorted);

  auto blocks = ceil_div<std::int64_t>(n, kBlockThreads);
  float* wide_scratch = nullptr;
  if (max_dim > kSharedDim) {
    blocks = std::min(blocks, kMostWideBlocks);
    wide_scratch = scratch.wide_scratch.resize(blocks * kBlockWarps * 2 * kMaxDim).data();
  }
  gpu.launch("update_rows", update_rows, blocks, plan, sorted, portable::Update(args), wide_scratch,
             gpu.faults());
}

}  // namespace embsim::EMBSIM_GPU
