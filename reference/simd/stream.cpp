#include "reference/simd/stream.h"

#include <hwy/contrib/sort/vqsort.h>
#include <hwy/targets.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/portable/unique.h"

namespace embsim::simd {
namespace {

struct SortWorkspace {
  explicit SortWorkspace(const Backend& backend) : narrow(backend), wide(backend) {}

  hwy::Sorter sort;
  bool has_vectors = (hwy::SupportedTargets() & ~(HWY_SCALAR | HWY_EMU128)) != 0;
  Buffer<std::uint64_t> narrow;
  Buffer<hwy::uint128_t> wide;
};

}  // namespace

void require_ids(Stream& stream, View<const LinearId> ids, LinearId sentinel) {
  static_cast<SimdStream&>(stream).require(ids.size(), portable::IdInSpace{ids.data(), sentinel});
}

// Each pair is sorted as one number, with the key above the value.
void SimdStream::sort_pairs(View<const LinearId> keys, View<const std::int32_t> values,
                            View<LinearId> keys_out, View<std::int32_t> values_out, int bits) {
  constexpr int kValueBits = 31;
  auto& scratch = workspace<SortWorkspace>();
  const std::int64_t n = keys.size();
  if (bits + kValueBits <= 64) {
    const View<std::uint64_t> pairs = scratch.narrow.resize(n);
    for_each(n, [&](std::int64_t i) {
      pairs[i] = static_cast<std::uint64_t>(keys[i]) << kValueBits | values[i];
    });
    scratch.sort(pairs.data(), n, hwy::SortAscending());
    for_each(n, [&](std::int64_t i) {
      keys_out[i] = static_cast<LinearId>(pairs[i] >> kValueBits);
      values_out[i] = static_cast<std::int32_t>(pairs[i] & ((1U << kValueBits) - 1));
    });
  } else {
    const View<hwy::uint128_t> pairs = scratch.wide.resize(n);
    for_each(n, [&](std::int64_t i) {
      pairs[i].hi = keys[i];
      pairs[i].lo = values[i];
    });
    if (scratch.has_vectors) {
      scratch.sort(pairs.data(), n, hwy::SortAscending());
    } else {  // Highway aborts on keys this wide when it has no vectors.
      std::sort(pairs.begin(), pairs.end(), [](const auto& a, const auto& b) {
        return std::pair(a.hi, a.lo) < std::pair(b.hi, b.lo);
      });
    }
    for_each(n, [&](std::int64_t i) {
      keys_out[i] = static_cast<LinearId>(pairs[i].hi);
      values_out[i] = static_cast<std::int32_t>(pairs[i].lo);
    });
  }
}

void SimdStream::inclusive_sum(View<std::int32_t> values) {
  std::inclusive_scan(values.begin(), values.end(), values.begin());
}

void SimdStream::inclusive_max(View<std::int32_t> values) {
  std::inclusive_scan(values.begin(), values.end(), values.begin(), std::ranges::max);
}

}  // namespace embsim::simd
