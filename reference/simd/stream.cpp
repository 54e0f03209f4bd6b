#include "reference/simd/stream.h"

#include <hwy/contrib/sort/vqsort.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/ops/preconditions.h"
#include "core/portable/element_math.h"

namespace embsim::simd {
namespace {

/// The check that a linear id lies from 0 to the sentinel.
struct IdInSpace {
  bool operator()(std::int64_t i) const { return in_range(ids[i], sentinel + 1); }
  Error error(std::int64_t i) const { return id_outside_space(i, ids[i], sentinel); }

  const LinearId* ids;
  LinearId sentinel;
};

struct SortWorkspace {
  explicit SortWorkspace(const Backend& backend) : narrow(backend), wide(backend) {}

  hwy::Sorter sort;
  bool has_vectors = (hwy::SupportedTargets() & ~(HWY_SCALAR | HWY_EMU128)) != 0;
  Buffer<std::uint64_t> narrow;
  Buffer<hwy::uint128_t> wide;
};

}  // namespace

void require_ids(Stream& stream, ConstLinearIdView ids, LinearId sentinel) {
  static_cast<SimdStream&>(stream).require(ids.size(), IdInSpace{ids.data(), sentinel});
}

// Each pair is sorted as one number, with the key above the value.
void SimdStream::sort_pairs(View<const std::int64_t> keys, View<const std::int32_t> values,
                            View<std::int64_t> keys_out, View<std::int32_t> values_out, int bits) {
  constexpr int kValueBits = 31;
  constexpr std::uint64_t kSignBit = std::uint64_t{1} << 63;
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
      pairs[i].hi = keys[i] ^ kSignBit;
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
      keys_out[i] = static_cast<LinearId>(pairs[i].hi ^ kSignBit);
      values_out[i] = static_cast<std::int32_t>(pairs[i].lo);
    });
  }
}

// A sample gives a pair that a few more than `count` come before, and only those are sorted.
void SimdStream::sort_least(View<const std::int64_t> keys, View<const std::int32_t> values,
                            View<std::int64_t> keys_out, View<std::int32_t> values_out, int bits,
                            std::int64_t count) {
  constexpr std::int64_t kSample = 2048;
  const std::int64_t step = keys.size() / kSample;
  const std::int64_t rank = step == 0 ? kSample : count / step + count / step / 8 + 32;
  if (rank >= kSample / 2) return sort_pairs(keys, values, keys_out, values_out, bits);
  std::array<std::pair<LinearId, std::int32_t>, kSample> sample;
  for (std::int64_t s = 0; s < kSample; ++s) sample[s] = {keys[s * step], values[s * step]};
  std::nth_element(sample.begin(), sample.begin() + rank, sample.end());
  const auto [last_key, last_value] = sample[rank];

  std::int64_t kept = 0;
  for (std::int64_t i = 0; i < keys.size(); ++i) {
    keys_out[kept] = keys[i];
    values_out[kept] = values[i];
    kept += keys[i] - (values[i] <= last_value ? 1 : 0) < last_key ? 1 : 0;
  }
  if (kept < count) return sort_pairs(keys, values, keys_out, values_out, bits);
  sort_pairs(keys_out.subview(0, kept), values_out.subview(0, kept), keys_out, values_out, bits);
}

void SimdStream::inclusive_sum(View<std::int32_t> values) {
  std::inclusive_scan(values.begin(), values.end(), values.begin());
}

void SimdStream::inclusive_max(View<std::int32_t> values) {
  std::inclusive_scan(values.begin(), values.end(), values.begin(), std::ranges::max);
}

}  // namespace embsim::simd
