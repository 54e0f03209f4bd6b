#include <limits>

#include "gpu/kernels/operators.h"
#include "gpu/kernels/scan.h"

// A thread takes one id to check it and make it a sort key, of 32 bits if the ids allow. CUB sorts
// on only the bits that are needed. One scan then numbers the runs of equal keys, and the threads
// at a run's two ends write its id and its count, so a hot id costs no more than any other.

namespace embsim::EMBSIM_GPU {
namespace {

/// A bad id sorts as `max_index`. The counts, if they are wanted, start at 0.
template <class Key>
EMBSIM_KERNEL make_keys(const ConstLinearIdView ids, LinearId max_index, const Keyed<Key> out,
                        const View<std::int32_t> counts, const FaultLog faults) {
  const std::int64_t i = thread_in_grid();
  if (i >= ids.size()) return;
  const bool valid = in_range(ids[i], max_index + 1);
  out.set(i, static_cast<Key>(valid ? ids[i] : max_index));
  if (!valid) faults.note(Fault::id_outside_space, i);
  if (!counts.empty()) counts[i] = 0;
}

/// The two counts of the scan, which say that a position starts a run and that it ends one.
constexpr ScanValue kStarts = 1;
constexpr ScanValue kEnds = ScanValue{1} << 31;

template <class Key>
struct MarkRuns {
  __device__ ScanValue operator()(std::int64_t i) const {
    const Key key = sorted[i];
    const Key previous = sorted[i == 0 ? i : i - 1];
    const Key next = sorted[i + 1 == sorted.size() ? i : i + 1];
    return (i == 0 || previous != key ? kStarts : 0) |
           (i + 1 == sorted.size() || next != key ? kEnds : 0);
  }

  View<const Key> sorted;
};

template <class Key>
struct WriteRuns {
  __device__ void operator()(std::int64_t i, ScanValue before, ScanValue marks) const {
    const auto run = static_cast<std::int32_t>(before / kEnds);
    if ((marks & kStarts) != 0) out.indices[run] = sorted[i];
    if (i + 1 == sorted.size()) out.length[0] = run + 1;
    if (out.counts.empty() || marks == 0) return;
    const auto position = static_cast<std::int32_t>(i);
    if (marks == (kStarts | kEnds)) {
      out.counts[run] = 1;
    } else {
      atomicAdd(&out.counts[run], marks == kEnds ? position + 1 : -position);
    }
  }

  View<const Key> sorted;
  UniqueIndices out;
};

template <class Key>
void list_distinct(GpuStream& stream, ConstLinearIdView ids, LinearId max_index,
                   const UniqueIndices& out) {
  auto& sort = stream.workspace<PairSort<Key>>();
  const std::int64_t n = ids.size();
  stream.launch_threads("make_keys", make_keys<Key>, n, ids, max_index, sort.unsorted(n),
                        out.counts, stream.faults());
  const View<Key> sorted = sort.sorted_keys.resize(n);
  stream.sort_pairs(sort.keys.view(), sort.positions.view(), sorted,
                    out.order.empty() ? sort.sorted_positions.resize(n) : out.order,
                    bits_for(max_index));
  scan(stream, "write_runs", n, MarkRuns<Key>{sorted}, WriteRuns<Key>{sorted, out});
}

}  // namespace

void get_unique_indices(Stream& stream, ConstLinearIdView ids, LinearId max_index,
                        const UniqueIndices& out) {
  const bool narrow = max_index <= std::numeric_limits<std::int32_t>::max();
  (narrow ? list_distinct<std::int32_t>
          : list_distinct<std::int64_t>)(static_cast<GpuStream&>(stream), ids, max_index, out);
}

}  // namespace embsim::EMBSIM_GPU
