#include <algorithm>
#include <limits>

#include "core/portable/optimizers.h"
#include "core/portable/stochastic_rounding.h"
#include "gpu/kernels/gradients.h"
#include "gpu/kernels/jagged.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

// Backward is three kernels around a sort. `describe_lookups` has a thread for each lookup, and the
// sort makes each row's lookups a run. `sum_long_runs` has a thread for each sorted lookup. It
// chooses one lookup of each run as the row's owner, and its warps sum the long runs, a tile each.
// `update_rows` goes through the batch in its own order, where owners are evenly spread and
// neighbours share a bag, and so a row of the gradient. A team of 4 to 1,024 threads, with four
// columns each, sums a short run and applies the optimizer, all in registers.

namespace embsim::EMBSIM_GPU {
namespace {

/// A `BackwardPlan` in the GPU's memory, with the batch that it is for.
struct Plan {
  const PlannedTable* tables;
  const PlannedBags* bags;
  int bags_count;
  std::int64_t sentinel;
  Jagged batch;
  CachedRows cache;
  GradOutput grad;
};

/// What the kernels of one call hand to each other.
struct Scratch {
  Terms terms;
  /// By position in the batch: the run of the row that this lookup owns, or else an empty one.
  Run* owned_runs;
  RunSums run_sums;
  std::int64_t counters;  ///< The size of `run_sums.arrivals`.
};

/// The term of the lookup at `i`, before its per-sample weight. Its bag is found by bisection, so
/// that a long bag costs no more than a short one.
__device__ Term term_of(const Plan& plan, std::int64_t i) {
  const IntArray& offsets = plan.batch.offsets;
  const auto bag = last_started<std::int64_t>(0, offsets.size() - 2,
                                              [&](std::int64_t b) { return offsets[b] <= i; });
  const PlannedBags& bags = plan.bags[last_started(
      0, plan.bags_count - 1, [&](int s) { return plan.bags[s].first_bag <= bag; })];
  // Bad offsets may be anything, so their difference is unsigned.
  const std::uint64_t length = std::uint64_t{0} + offsets[bag + 1] - offsets[bag];
  return bags.term(bag, static_cast<std::int64_t>(length), i);
}

/// Checks the batch, writes each lookup's sort key and term, and clears the scratch.
EMBSIM_KERNEL describe_lookups(const Plan plan, const Scratch scratch, const MutableIntArray keys,
                               std::int32_t* positions, const FaultLog faults) {
  const Jagged& batch = plan.batch;
  batch.check_offsets(batch.indices.size(), false, faults);
  const std::int64_t i = thread_in_grid();
  if (i < scratch.counters) scratch.run_sums.arrivals[i] = 0;
  if (i >= batch.indices.size()) return;

  const Row row = batch.indices[i];
  const float weight = batch.weights == nullptr ? 1 : batch.weights[i];
  Term term = term_of(plan, i);
  term.scale *= weight;
  const PlannedTable& table = plan.tables[term.table];
  const bool present = in_range(row, table.rows);
  if (!present && row != kPruned) faults.note(Fault::index_outside_table, i);

  keys.set(i, present ? table.first_key + row : plan.sentinel);
  positions[i] = static_cast<std::int32_t>(i);
  scratch.terms.set(i, term);
  scratch.owned_runs[i] = {};
}

/// Writes the gradient of each per-sample weight. One thread describes one lookup, and then teams
/// of `lanes` lanes take the warp's 32 dot products in turn.
EMBSIM_KERNEL dot_terms(const Plan plan, int lanes, float* out) {
  const std::int64_t i = thread_in_grid();
  const bool in_batch = i < plan.batch.indices.size();
  Term term{};
  RowHandle my_row = 0;
  int my_dim = 0;
  if (in_batch) {
    term = term_of(plan, i);
    const PlannedTable& table = plan.tables[term.table];
    if (const Row row = plan.batch.indices[i]; in_range(row, table.rows)) {
      my_row = handle_of(plan.cache.find(plan.cache.line_of(i), table, row));
      my_dim = table.dim;
    }
  }

  float my_dot = 0;
  for (int turn = 0; turn < lanes; ++turn) {
    const RowTeam team{lanes, __shfl_sync(kWholeWarp, my_dim, turn, lanes)};
    const StoredRow row = row_at(__shfl_sync(kWholeWarp, my_row, turn, lanes));
    const std::int64_t start = __shfl_sync(kWholeWarp, term.grad_start, turn, lanes);
    float dot = 0;
    for (int quad = team.member(); quad * kQuadColumns < team.dim; quad += lanes) {
      const auto columns = QuadColumns::of(quad, team.dim);
      const Quad stored = Quad::load(row, columns);
      const QuadValues above = plan.grad.unpack(plan.grad.load(start, columns));
      const QuadValues weights = stored.unpack(row.dtype);
      RowTeam::each([&](int c) { dot += above.values[c] * weights.values[c]; });
    }
    dot = team.sum_over_members(dot);
    if (turn == team.member()) my_dot = dot;
  }
  if (in_batch) out[i] = term.scale * my_dot;
}

/// Gives each run an owner, and sums the long runs. A block takes the tiles that start among its
/// sorted lookups, which are at most one for each warp, and gathers their terms in shared memory.
/// Each warp then sums a slice of 32 quads of a tile at a time.
EMBSIM_KERNEL sum_long_runs(const Plan plan, const Scratch scratch, const IntArray keys,
                            const std::int32_t* order) {
  __shared__ Term terms[kBlockThreads + Tile::kMostTerms];
  __shared__ Tile tile_of_warp[kBlockWarps];
  __shared__ int last_tile_end;
  const int warp = static_cast<int>(threadIdx.x / kWarpLanes);
  const std::int64_t i = thread_in_grid();
  const std::int64_t block_first = i - threadIdx.x;
  const bool present = i < keys.size() && keys[i] != plan.sentinel;
  const Run run = run_of_thread(keys);

  // A hash chooses the owner, since the first lookups of all popular rows lie close together.
  if (present && i == run.first + fmix32(run.first) % run.count) scratch.owned_runs[order[i]] = run;

  const Tile tile = Tile::at(run, static_cast<int>(i));
  const bool in_tile = present && Tile::is_long(run) && tile.first() >= block_first;
  if (in_tile) terms[threadIdx.x] = scratch.terms[order[i]];
  const bool starts_tile = in_tile && i == tile.first();
  if (starts_tile) tile_of_warp[warp] = tile;
  if (!__any_sync(kWholeWarp, starts_tile) && lane_in_warp() == 0) tile_of_warp[warp] = {};
  if (threadIdx.x == kBlockThreads - 1) last_tile_end = in_tile ? tile.end() : 0;
  __syncthreads();
  for (std::int64_t beyond = i + kBlockThreads; beyond < last_tile_end; beyond += kBlockThreads) {
    terms[beyond - block_first] = scratch.terms[order[beyond]];
  }
  __syncthreads();

  const int slices = scratch.run_sums.slices();
  for (int task = warp; task < kBlockWarps * slices; task += kBlockWarps) {
    const Tile& mine = tile_of_warp[task / slices];
    if (mine.run.count == 0) continue;
    const Term* first = terms + (mine.first() - block_first);
    const int quad = task % slices * kWarpLanes + lane_in_warp();
    const auto columns = QuadColumns::of(quad, plan.tables[first->table].dim);
    if (!__any_sync(kWholeWarp, columns.has(0))) continue;
    const int count = columns.has(0) ? mine.end() - mine.first() : 0;
    const QuadValues sum = plan.grad.simplified(
        [&](const auto& grad) { return sum_tile(first, count, grad, columns); });
    scratch.run_sums.add(mine, quad, columns.has(0), sum);
  }
}

/// How much of one moment an optimizer keeps.
enum class StateKind : std::uint8_t { none, per_row, per_column };

/// The optimizer, and how `update_rows` is spread over threads.
struct UpdateParams {
  portable::Update update;
  StateKind momentum1;
  StateKind momentum2;
  const std::int32_t* order;  ///< Each sorted lookup's position in the batch.
  int widest_team;
  int block_lookups;
};

/// All that a team must know to update one row. The row's owner writes it to shared memory. A task
/// of all zeros has no row.
struct RowTask {
  RowHandle row;
  float* momentum1;
  float* momentum2;
  std::int64_t grad_start;  ///< Of the owner's term, as is `scale`.
  std::uint64_t rounding_key;
  Run run;
  float scale;
  float row_state;  ///< The moment that is kept for the whole row, if there is one.
  int dim;
};

__device__ RowTask task_of_owner(const Plan& plan, const Scratch& scratch,
                                 const UpdateParams& params, std::int64_t i, Run run) {
  const Term term = scratch.terms[i];
  const Row row = plan.batch.indices[i];
  const CacheLine line = plan.cache.line_of(i);
  const PlannedTable table = plan.tables[term.table];
  const StoredRow place = plan.cache.find(line, table, row);
  RowTask task{.row = handle_of(place),
               .momentum1 = table.momentum1 + row * table.momentum1_width,
               .momentum2 = table.momentum2 + row * table.momentum2_width,
               .grad_start = term.grad_start,
               .rounding_key = 0,
               .run = run,
               .scale = term.scale,
               .row_state = 0,
               .dim = table.dim};
  if (params.momentum1 == StateKind::per_row) task.row_state = *task.momentum1;
  if (params.momentum2 == StateKind::per_row) task.row_state = *task.momentum2;
  if (place.dtype != DType::fp32) {
    const portable::Update update = params.update.current();
    task.rounding_key = plan.cache.rounding_key(update.step_key, update.step, term.table, row);
  }
  return task;
}

/// Numbers the threads of a block for which `chosen` holds, in order, and counts them in `total`.
/// The whole block calls, once.
__device__ int rank_in_block(bool chosen, int& total) {
  __shared__ int of_warp[RowTeam::kMostSize / kWarpLanes];
  const int warp = static_cast<int>(threadIdx.x / kWarpLanes);
  const unsigned lanes = __ballot_sync(kWholeWarp, chosen);
  if (lane_in_warp() == 0) of_warp[warp] = __popc(lanes);
  total = __syncthreads_count(chosen);
  const int before = sum_over_warp(lane_in_warp() < warp ? of_warp[lane_in_warp()] : 0);
  return before + __popc(lanes & ((1U << lane_in_warp()) - 1));
}

/// One thread's part of a row. A moment that is kept for the whole row is in its quad's first
/// place.
struct RowValues {
  QuadValues weights;
  QuadValues momentum1;
  QuadValues momentum2;
};

__device__ QuadValues load_state(const RowTeam& team, StateKind kind, float* state,
                                 float row_state) {
  if (kind != StateKind::per_column) return {{row_state}};
  return Quad::load({state, DType::fp32}, team.columns()).unpack(DType::fp32);
}

__device__ void store_state(const RowTeam& team, StateKind kind, float* state,
                            const QuadValues& quad) {
  if (kind == StateKind::per_column) store_quad(state, team.columns(), quad);
  if (kind == StateKind::per_row && team.member() == 0) *state = quad.values[0];
}

/// Stores a row and its state.
__device__ void store_row(const RowTeam& team, const RowTask& task, const UpdateParams& params,
                          const portable::Update& update, RowValues values) {
  store_state(team, params.momentum1, task.momentum1, values.momentum1);
  store_state(team, params.momentum2, task.momentum2, values.momentum2);
  const StoredRow row = row_at(task.row);
  if (update.stochastic_rounding && row.dtype != DType::fp32) {
    const portable::StochasticRounding round(row.dtype, task.rounding_key);
    float* weights = values.weights.values;
    RowTeam::each([&](int c) { weights[c] = round(weights[c], team.columns().first + c); });
  }
  store_quad(row, team.columns(), values.weights);
}

/// Sums a row's gradient, and applies the optimizer. `held` is the gradient of the owner's bag.
/// Most rows are looked up once, or have been summed already. All their loads are issued before any
/// is used.
__device__ void update_row(const RowTeam& team, const RowTask& task, const Plan& plan,
                           const Scratch& scratch, const UpdateParams& params, const Quad& held) {
  const Run run = task.run;
  const Run short_run = run.count > 1 && !Tile::is_long(run) ? run : Run{};
  QuadValues gradient =
      sum_short_run(team, short_run, params.order, scratch.terms, plan.grad, task.grad_start, held);
  if (Tile::is_long(run) && team.columns().has(0)) {
    gradient = scratch.run_sums.total(run, team.member()).unpack(DType::fp32);
  }

  const StoredRow row = row_at(task.row);
  const Quad stored = Quad::load(row, team.columns());
  RowValues values{{},
                   load_state(team, params.momentum1, task.momentum1, task.row_state),
                   load_state(team, params.momentum2, task.momentum2, task.row_state)};
  const portable::Update update = params.update.current();
  if (run.count == 1) add_scaled(gradient, task.scale, plan.grad.unpack(held));
  values.weights = stored.unpack(row.dtype);

  portable::update_row(
      team, update,
      {values.weights.values, gradient.values, values.momentum1.values, values.momentum2.values});
  if (team.columns().has(0)) store_row(team, task, params, update, values);
}

/// Updates the rows that a block's lookups own. The owners list their rows in shared memory. The
/// block then divides into teams that fit the widest of those rows, and each team takes a stretch
/// of the list.
__global__ void __launch_bounds__(RowTeam::kMostSize)
    update_rows(const Plan plan, const Scratch scratch, const UpdateParams params,
                const FaultLog faults) {
  __shared__ RowTask tasks[kBlockThreads];
  const int thread = static_cast<int>(threadIdx.x);
  const std::int64_t i = std::int64_t{blockIdx.x} * params.block_lookups + thread;
  const bool has_lookup = thread < params.block_lookups && i < plan.batch.indices.size();
  const Run run = has_lookup ? scratch.owned_runs[i] : Run{};
  if (faults.any()) return;

  const bool owns_row = run.count > 0;
  int rows = 0;
  const int rank = rank_in_block(owns_row, rows);
  if (owns_row) tasks[rank] = task_of_owner(plan, scratch, params, i, run);
  if (thread >= rows && thread < kBlockThreads) tasks[thread] = {};
  const int my_dim = owns_row ? tasks[rank].dim : 0;
  int size = params.widest_team;
  while (size > RowTeam::kLeastSize && __syncthreads_count(2 * my_dim > size * kQuadColumns) == 0) {
    size /= 2;
  }
  __syncthreads();

  const int turns = ceil_div(rows, static_cast<int>(blockDim.x) / size);
  const int first = thread / size * turns;
  Quad held{};
  bool holds_none = true;
#pragma unroll 1
  for (int t = first; t < first + turns; ++t) {
    const RowTask& task = tasks[t];
    const RowTeam team{size, task.dim};
    if (size <= kWarpLanes && !__any_sync(kWholeWarp, task.dim > 0)) break;
    if (holds_none || tasks[t - 1].grad_start != task.grad_start) {
      held = plan.grad.load(task.grad_start, team.columns());
    }
    holds_none = false;
    update_row(team, task, plan, scratch, params, held);
  }
}

struct BackwardWorkspace {
  const Backend& backend;
  BackwardPlan plan{};
  Buffer<uint4> terms{backend}, run_sums{backend};
  Buffer<Run> owned_runs{backend};
  Buffer<int> arrivals{backend};
};

GradOutput grad_output_of(const BackwardArgs& args) {
  const ConstAnyView grad = args.grad_output;
  const int quad_bytes = kQuadColumns * size_of(grad.dtype());
  const auto has_whole_quads = [](const TrainedTable& table) {
    return table.dim % kQuadColumns == 0;
  };
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(grad.data()) % quad_bytes == 0 &&
                          std::ranges::all_of(args.tables, has_whole_quads);
  return {grad.data(), grad.dtype(), is_aligned, args.optimizer.max_gradient};
}

Scratch scratch_for(BackwardWorkspace& workspace, std::int64_t lookups) {
  const std::int64_t slots = lookups / Tile::kLeastTerms;
  const int quads = ceil_div(workspace.plan.max_dim(), kQuadColumns);
  RunSums run_sums{workspace.run_sums.resize(slots * quads).data(), nullptr, quads};
  const std::int64_t counters = slots * run_sums.slices();
  run_sums.arrivals = workspace.arrivals.resize(counters).data();
  return {{workspace.terms.resize(lookups).data()},
          workspace.owned_runs.resize(lookups).data(),
          run_sums,
          counters};
}

/// Sorts the lookups by keys of type `Key`, and sums the long runs. Returns each sorted lookup's
/// position in the batch.
template <class Key>
const std::int32_t* find_runs(GpuStream& gpu, const Plan& plan, const Scratch& scratch) {
  const std::int64_t n = plan.batch.indices.size();
  auto& sort = gpu.workspace<PairSort<Key>>();
  const Keyed<Key> lookups = sort.unsorted(n);
  gpu.launch_threads("describe_lookups", describe_lookups, plan.batch.threads_to_check(), plan,
                     scratch, MutableIntArray(sort.keys.view()), lookups.positions, gpu.faults());
  const Keyed<Key> sorted = sort.sorted(gpu, bits_for(plan.sentinel));
  gpu.launch_threads("sum_long_runs", sum_long_runs, n, plan, scratch,
                     IntArray(sort.sorted_keys.view()), sorted.positions);
  return sorted.positions;
}

void launch_updates(GpuStream& gpu, const BackwardArgs& args, const Plan& plan,
                    const Scratch& scratch, const std::int32_t* order, int widest_team) {
  constexpr int kTeamLookups = 32;
  const int threads = std::max(widest_team, kBlockThreads);
  const int block_lookups = std::min(threads / widest_team * kTeamLookups, kBlockThreads);
  // In a row of two columns, each kind of state has the width that is its number.
  const StateWidths widths = state_widths(args.optimizer.type, 2);
  const UpdateParams params{portable::Update(args),
                            static_cast<StateKind>(widths.momentum1),
                            static_cast<StateKind>(widths.momentum2),
                            order,
                            widest_team,
                            block_lookups};
  const auto blocks = ceil_div<std::int64_t>(plan.batch.indices.size(), block_lookups);
  launch_kernel(gpu.handle(), "update_rows", update_rows, {static_cast<unsigned>(blocks)},
                {static_cast<unsigned>(threads)}, plan, scratch, params, gpu.faults());
}

}  // namespace

void tbe_backward(Stream& stream, const BackwardArgs& args, const ForwardArgs& lookup,
                  const CachedRows& cache) {
  auto& gpu = static_cast<GpuStream&>(stream);
  auto& workspace = gpu.workspace<BackwardWorkspace>();
  const std::int64_t n = args.batch.indices.size();
  workspace.plan.rebuild(args, lookup);
  const Plan plan{upload_table(gpu, workspace.plan.tables()),
                  upload_table(gpu, workspace.plan.bags()),
                  static_cast<int>(workspace.plan.bags().size()),
                  workspace.plan.sentinel(),
                  Jagged(args.batch),
                  cache,
                  grad_output_of(args)};
  const int widest_team = RowTeam::size_for(workspace.plan.max_dim());

  if (!args.grad_per_sample_weights.empty()) {
    gpu.launch_threads("dot_terms", dot_terms, n, plan, std::min(widest_team, kWarpLanes),
                       args.grad_per_sample_weights.data());
  }
  const Scratch scratch = scratch_for(workspace, n);
  const std::int32_t* order = plan.sentinel <= std::numeric_limits<std::int32_t>::max()
                                  ? find_runs<std::int32_t>(gpu, plan, scratch)
                                  : find_runs<std::int64_t>(gpu, plan, scratch);
  launch_updates(gpu, args, plan, scratch, order, widest_team);
}

}  // namespace embsim::EMBSIM_GPU
