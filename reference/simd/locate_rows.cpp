#include <algorithm>
#include <numeric>

#include "core/portable/int_array.h"
#include "reference/simd/line_requests.h"
#include "reference/simd/pool_bags.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/locate_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// The loops have no branches, so that the compiler turns them into each instruction set's vectors.

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

/// Asks for as many elements again as a run has, which are most often the next run's. The processor
/// would not fetch them by itself until they are read, and then slowly.
template <class Element>
HWY_INLINE void request_next(const Element* first, std::int64_t count) {
  const std::uintptr_t bytes = count * sizeof(Element);
  for (std::uintptr_t byte = 0; byte < bytes; byte += kLineBytes)
    request_lines<1, 2>(reinterpret_cast<std::uintptr_t>(first) + bytes + byte);
}

template <class Index>
bool locate_in_table(const Run& run, const Index* indices, RowAddress* rows) {
  const auto table = reinterpret_cast<RowAddress>(run.weights);
  const auto row_bytes = static_cast<RowAddress>(run.stride) * size_of(run.dtype);
  const std::int64_t height = run.rows;
  const std::int64_t count = run.lookups;
  std::int64_t outside = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const Row row = indices[i];
    const RowAddress address = table + row * row_bytes;
    rows[i] = in_range(row, height) ? address : kNoRow;
    outside += in_range(row - kPruned, height - kPruned) ? 0 : 1;
  }
  request_next(indices, count);
  return outside == 0;
}

void locate_in_cache(const Run& run, const CachedRows& cache, RowAddress* rows) {
  const CacheLine* locations = cache.locations + run.first_lookup;
  const RowAddress lines =
      reinterpret_cast<RowAddress>(cache.lines.data) + (cache.lines.dtype == run.dtype ? 0 : 1);
  const auto line_bytes = static_cast<RowAddress>(cache.lines.stride) * size_of(cache.lines.dtype);
  const std::int64_t count = run.lookups;
  for (std::int64_t i = 0; i < count; ++i) {
    const RowAddress line = lines + locations[i] * line_bytes;
    rows[i] = locations[i] == kNotCached || rows[i] == kNoRow ? rows[i] : line;
  }
}

template <class Offset>
void list_ends(const Run& run, const Offset* offsets, std::int32_t* ends) {
  const std::int64_t first = run.first_lookup;
  const std::int64_t bags = run.bags;
  for (std::int64_t bag = 0; bag < bags; ++bag)
    ends[bag] = static_cast<std::int32_t>(offsets[bag + 1] - first);
}

}  // namespace

bool locate_rows(const Run& run, const ForwardArgs& args, const CachedRows& cache, RowAddress* rows,
                 std::int32_t* ends) {
  if (args.pooling == Pooling::none) {
    std::iota(ends, ends + run.bags, 1);
  } else {
    visit_ints(args.batch.offsets,
               [&](auto offsets) { list_ends(run, offsets.data() + run.first_bag, ends); });
  }
  const bool sound = visit_ints(args.batch.indices, [&](auto indices) {
    return locate_in_table(run, indices.data() + run.first_lookup, rows);
  });
  if (cache.exists()) locate_in_cache(run, cache, rows);
  return sound;
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(locate_rows);

bool locate_rows(const Run& run, const ForwardArgs& args, const CachedRows& cache, RowAddress* rows,
                 std::int32_t* ends) {
  return HWY_DYNAMIC_DISPATCH(locate_rows)(run, args, cache, rows, ends);
}

}  // namespace embsim::simd
#endif
