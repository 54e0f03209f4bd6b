#include <algorithm>
#include <vector>

#include "core/ops/preconditions.h"
#include "core/portable/int_array.h"
#include "reference/simd/operators.h"
#include "reference/simd/pool_bags.h"
#include "reference/simd/stream.h"

namespace embsim::simd {
namespace {

/// Runs are long enough to pay for filling the prefetch window, and many enough to balance the
/// threads.
constexpr std::int64_t kLeastRun = 4096;
constexpr int kRunsPerThread = 8;

struct ForwardWorkspace {
  explicit ForwardWorkspace(const Backend& /*backend*/) {}

  std::vector<ForwardSegment> segments;
  std::vector<ForwardSegment> runs;
};

/// Without pooling, a feature is a segment whose bags are its single indices.
void list_unpooled_segments(const ForwardArgs& args, std::vector<ForwardSegment>& segments) {
  list_segments(args, segments);
  const IntArray offsets(args.batch.offsets);
  for (ForwardSegment& segment : segments) {
    const std::int64_t first = offsets[segment.first_bag];
    segment.bags = offsets[segment.first_bag + segment.bags] - first;
    segment.first_bag = first;
    segment.output_start = first * segment.dim;
    segment.output_stride = segment.dim;
  }
}

void cut_into_runs(ForwardSegment rest, std::int64_t lookups, std::int64_t per_run,
                   std::vector<ForwardSegment>& runs) {
  const std::int64_t pieces = ceil_div(std::max(lookups, rest.bags), per_run);
  for (std::int64_t left = pieces; left > 0 && rest.bags > 0; --left) {
    ForwardSegment& run = runs.emplace_back(rest);
    run.bags = ceil_div(rest.bags, left);
    rest.first_bag += run.bags;
    rest.output_start += run.bags * run.output_stride;
    rest.bags -= run.bags;
  }
}

}  // namespace

void require_rows_exist(const ForwardArgs& args) {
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
  const bool pooled = args.pooling != Pooling::none;
  (pooled ? list_segments : list_unpooled_segments)(args, scratch.segments);

  const IntArray offsets(args.batch.offsets);
  std::vector<ForwardSegment>& runs = scratch.runs;
  runs.clear();
  const std::int64_t work = args.batch.indices.size() + args.batch.shape.bags();
  const std::int64_t per_run = std::max(kLeastRun, work / kRunsPerThread / threads_of(stream));
  for (const ForwardSegment& segment : scratch.segments) {
    const std::int64_t first = segment.first_bag;
    cut_into_runs(segment, pooled ? offsets[first + segment.bags] - offsets[first] : 0, per_run,
                  runs);
  }

  bool sound = true;
  // A thread takes neighbouring runs, so that a table's popular rows lie in only one core's cache.
#pragma omp parallel for schedule(guided) reduction(&& : sound) num_threads(threads_of(stream)) \
    if (work > kLeastRun)
  for (const ForwardSegment& run : runs) sound = pool_bags({run, args, cache, output}) && sound;
  if (!sound) require_rows_exist(args);
}

}  // namespace embsim::simd
