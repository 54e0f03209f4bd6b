#pragma once

#include <cstdint>

#include "core/portable/launcher.h"
#include "embsim/unique.h"
#include "reference/simd/stream.h"

namespace embsim::simd {

/// Writes each position's own number.
struct Iota {
  std::int32_t* out;

  void operator()(std::int64_t i) const { out[i] = static_cast<int>(i); }
};

/// Sorts ids by their low `bits`, and lists the runs of equal ones. `out` is as for
/// `get_unique_indices`, except that `out.counts` gets where each run ends and is not optional.
inline void list_runs(SimdStream& stream, View<const std::int64_t> ids, int bits,
                      const UniqueIndices& out) {
  auto& sort = stream.workspace<PairSort<>>();
  const std::int64_t n = ids.size();
  const View<std::int32_t> positions = sort.positions.resize(n);
  const View<std::int64_t> sorted = sort.sorted_keys.resize(n);
  stream.for_each(n, Iota{positions.data()});
  stream.sort_pairs(ids, positions, sorted,
                    out.order.empty() ? sort.sorted_positions.resize(n) : out.order, bits);

  const View<std::int32_t> runs_so_far = positions;  // The sort is done with these.
  stream.for_each(
      n, [=](std::int64_t i) { runs_so_far[i] = i == 0 || sorted[i] != sorted[i - 1] ? 1 : 0; });
  stream.inclusive_sum(runs_so_far);

  // The last element of each run writes the run's value and where it ends.
  stream.for_each(n, [=](std::int64_t i) {
    const std::int32_t runs = runs_so_far[i];
    if (i + 1 < n && runs_so_far[i + 1] == runs) return;
    if (i + 1 == n) out.length[0] = runs;
    out.indices[runs - 1] = sorted[i];
    out.counts[runs - 1] = static_cast<std::int32_t>(i + 1);
  });
}

/// A workspace that finds the distinct values among any 64-bit ids.
struct DistinctIds {
  /// Fills the arrays, waits for the stream, and returns the number of distinct ids.
  std::int64_t find(SimdStream& stream, ConstRawIdView all) {
    const std::int64_t n = all.size();
    const View<std::int64_t> distinct = ids.resize(n);
    list_runs(stream, all, 64, {distinct, length.view(), ends.resize(n), order.resize(n)});
    return read_one(stream, length.view());
  }

  const Backend& backend;
  RawIdBuffer ids{backend};             ///< The distinct ids, ascending.
  Buffer<std::int32_t> order{backend};  ///< The positions in the input, sorted stably by id.
  Buffer<std::int32_t> ends{backend};   ///< Where each distinct id's run ends in `order`.
  Buffer<std::int32_t> length{backend, 1};
};

}  // namespace embsim::simd
