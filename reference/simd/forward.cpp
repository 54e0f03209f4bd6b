#include <algorithm>
#include <atomic>
#include <functional>
#include <span>
#include <tuple>
#include <vector>

#include "core/base/threads.h"
#include "core/ops/preconditions.h"
#include "core/ops/row_check.h"
#include "core/portable/int_array.h"
#include "reference/simd/operators.h"
#include "reference/simd/pool_bags.h"
#include "reference/simd/stream.h"

namespace embsim::simd {
namespace {

/// A group has about this many lookups or bags: enough to pay for the wait for its first rows,
/// and few enough that their addresses stay in the CPU's cache.
constexpr std::int64_t kGroupSize = 4096;
/// Threads take groups in this many turns each, which balances them.
constexpr int kTurnsPerThread = 8;

/// Runs whose rows have one size. They are located together, and then pooled one after another.
struct Group {
  std::span<const Run> runs;
  std::int64_t size = 0;  ///< At least the number of its lookups, and that of its bags.
};

/// One thread's room for a group.
struct Worker {
  const Backend& backend;
  Buffer<RowAddress> rows{backend};
  Buffer<std::int32_t> ends{backend};
};

struct ForwardWorkspace {
  explicit ForwardWorkspace(const Backend& /*backend*/) {}

  std::vector<ForwardSegment> segments;
  std::vector<Run> runs;
  std::vector<Group> groups;
  std::vector<Worker> workers;
};

auto kind_of(const ForwardSegment& segment) {
  return std::tuple(segment.dim, segment.dtype, segment.coding.bits);
}

/// Cuts a segment into runs of equally many bags. Without pooling, each index becomes a bag.
void cut_into_runs(const ForwardSegment& segment, const ForwardArgs& args, std::vector<Run>& runs) {
  const IntArray offsets(args.batch.offsets);
  const std::int64_t first = offsets[segment.first_bag];
  const std::int64_t lookups = offsets[segment.first_bag + segment.bags] - first;
  const bool pooled = args.pooling != Pooling::none;
  Run rest{segment, first};
  if (!pooled) {
    rest.bags = lookups;
    rest.output_start = first * segment.dim;
    rest.output_stride = segment.dim;
  }
  for (auto left = ceil_div(std::max(lookups, rest.bags), kGroupSize); rest.bags > 0; --left) {
    Run& run = runs.emplace_back(rest);
    run.bags = ceil_div(rest.bags, left);
    run.lookups = pooled ? offsets[run.first_bag + run.bags] - run.first_lookup : run.bags;
    rest.first_bag += run.bags;
    rest.bags -= run.bags;
    rest.first_lookup += run.lookups;
    rest.output_start += run.bags * run.output_stride;
  }
}

void list_groups(const ForwardArgs& args, ForwardWorkspace& scratch) {
  list_segments(args, scratch.segments);
  std::ranges::sort(scratch.segments, {}, [](const ForwardSegment& segment) {
    return std::pair(kind_of(segment), segment.first_bag);
  });
  scratch.runs.clear();
  for (const ForwardSegment& segment : scratch.segments) cut_into_runs(segment, args, scratch.runs);

  std::vector<Group>& groups = scratch.groups;
  groups.clear();
  for (const Run& run : scratch.runs) {
    const std::int64_t size = std::max(run.lookups, run.bags);
    if (groups.empty() || groups.back().size + size > kGroupSize ||
        kind_of(groups.back().runs.front()) != kind_of(run)) {
      groups.push_back({{&run, 1}, size});
    } else {
      groups.back() = {{groups.back().runs.data(), &run + 1}, groups.back().size + size};
    }
  }
}

/// Returns false if it skipped an index that is outside its table.
bool pool_group(const Group& group, const ForwardArgs& args, const CachedRows& cache,
                AnyView output, const Worker& worker) {
  bool sound = true;
  RowAddress* rows = worker.rows.data();
  std::int32_t* ends = worker.ends.data();
  for (const Run& run : group.runs) {
    sound &= locate_rows(run, args, cache, rows, ends);
    rows += run.lookups;
    ends += run.bags;
  }
  // Asking again for a row that is on its way costs less than asking for no row.
  std::fill_n(rows, kMostRowsAhead, rows == worker.rows.data() ? kNoRow : rows[-1]);

  const View<const float> weights = args.batch.per_sample_weights;
  rows = worker.rows.data();
  ends = worker.ends.data();
  for (const Run& run : group.runs) {
    pool_bags({run, rows, ends, weights.empty() ? nullptr : weights.data() + run.first_lookup,
               args.pooling == Pooling::mean, &run == group.runs.data(), output});
    rows += run.lookups;
    ends += run.bags;
  }
  return sound;
}

}  // namespace

void require_rows_exist(const ForwardArgs& args) {
  if (has_only_rows(args.batch, [&](int f) { return args.table_of(f).rows(); })) return;
  const BatchShape& shape = args.batch.shape;
  const IntArray indices(args.batch.indices);
  const IntArray offsets(args.batch.offsets);
  for (int f = 0; f < shape.features(); ++f) {
    const std::int64_t rows = args.table_of(f).rows();
    const std::int64_t end = offsets[shape.first_bag(f + 1)];
    for (auto i = offsets[shape.first_bag(f)]; i < end; ++i) {
      if (indices[i] != kPruned && !in_range(indices[i], rows)) {
        throw index_outside_table(i, indices[i], f, rows);
      }
    }
  }
}

void tbe_forward(Stream& stream, const ForwardArgs& args, const CachedRows& cache, AnyView output) {
  auto& scratch = static_cast<SimdStream&>(stream).workspace<ForwardWorkspace>();
  list_groups(args, scratch);
  const std::span<const Group> groups = scratch.groups;
  const std::int64_t largest = std::ranges::max(groups, {}, &Group::size).size;
  require_countable(largest);

  const std::int64_t work = args.batch.indices.size() + args.batch.shape.bags();
  const auto threads =
      static_cast<int>(std::clamp<std::int64_t>(work / kGroupSize, 1, threads_of(stream)));
  while (std::ssize(scratch.workers) < threads) scratch.workers.push_back({stream.backend()});
  const std::span workers = std::span(scratch.workers).first(threads);
  for (Worker& worker : workers) {
    worker.rows.resize(std::max(largest, 2 * kGroupSize) + kMostRowsAhead);
    worker.ends.resize(std::max(largest, 2 * kGroupSize));
  }

  // A thread takes neighbouring groups, so that a table's popular rows lie in only one core's
  // cache.
  const std::size_t turn = 1 + groups.size() / kTurnsPerThread / threads;
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> sound = true;
  const auto take_turns = [&](std::int64_t w) {
    for (std::size_t first = 0; (first = next.fetch_add(turn)) < groups.size();) {
      for (const Group& group : groups.subspan(first, std::min(turn, groups.size() - first))) {
        if (!pool_group(group, args, cache, output, workers[w])) sound = false;
      }
    }
  };
  run_tasks(threads, threads_of(stream), std::cref(take_turns));
  if (!sound) require_rows_exist(args);
}

}  // namespace embsim::simd
