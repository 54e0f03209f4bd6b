#include <algorithm>
#include <numeric>

#include "core/portable/int_array.h"
#include "reference/simd/pool_bags.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/locate_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// The plain loops have no branches, so that the compiler turns them into vector code too.

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Locates whole vectors of indices, and returns how many that is. It returns 0 if any is pruned,
/// outside the table or above 32 bits, and the caller must then locate them all again.
template <class Index>
std::int64_t locate_usual([[maybe_unused]] View<const Index> indices,
                          [[maybe_unused]] const Run& run, [[maybe_unused]] RowAddress* rows) {
#if HWY_TARGET == HWY_SCALAR
  return 0;
#else
  const hn::ScalableTag<std::int64_t> d;
  const hn::RebindToUnsigned<decltype(d)> words;
  const hn::RepartitionToNarrow<decltype(words)> halves;
  constexpr std::int64_t kLanes = hn::MaxLanes(d);
  const auto table = hn::Set(words, reinterpret_cast<RowAddress>(run.weights));
  const auto row_bytes = hn::Set(halves, run.stride * size_of(run.dtype));
  const auto last = hn::Set(d, std::min(run.rows, Row{1} << 32) - 1);
  auto signs = hn::Zero(d);
  std::int64_t i = 0;
  for (; i + kLanes <= indices.size(); i += kLanes) {
    hn::Vec<decltype(d)> row;
    if constexpr (sizeof(Index) == 4) {
      row = hn::PromoteTo(d, hn::LoadU(hn::Rebind<Index, decltype(d)>(), &indices[i]));
    } else {
      row = hn::LoadU(d, &indices[i]);
    }
    signs = hn::Or3(signs, row, hn::Sub(last, row));
    hn::StoreU(hn::Add(table, hn::MulEven(hn::BitCast(halves, row), row_bytes)), words, rows + i);
  }
  return hn::AllFalse(d, hn::Lt(signs, hn::Zero(d))) ? i : 0;
#endif
}

template <class Index>
bool locate_in_table(const Run& run, const Index* indices, RowAddress* rows) {
  const auto table = reinterpret_cast<RowAddress>(run.weights);
  const auto row_bytes = static_cast<RowAddress>(run.stride) * size_of(run.dtype);
  const std::int64_t height = run.rows;
  const std::int64_t count = run.lookups;
  std::int64_t outside = 0;
  for (auto i = locate_usual<Index>({indices, count}, run, rows); i < count; ++i) {
    const Row row = indices[i];
    const RowAddress address = table + row * row_bytes;
    rows[i] = in_range(row, height) ? address : kNoRow;
    outside += in_range(row - kPruned, height - kPruned) ? 0 : 1;
  }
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
