#pragma once

#include <cstdint>

#include "core/ops/preconditions.h"
#include "core/portable/launcher.h"
#include "embsim/unique.h"

namespace embsim::portable {

/// Linear ids run from 0 to the sentinel.
struct IdInSpace {
  static constexpr Fault kFault = Fault::id_outside_space;

  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const {
    return in_range(ids[i], sentinel + 1);
  }
  Error error(std::int64_t i) const { return id_outside_space(i, ids[i], sentinel); }

  const LinearId* ids;
  LinearId sentinel;
};

struct Iota {
  std::int32_t* out;

  EMBSIM_HOST_DEVICE void operator()(std::int64_t i) const { out[i] = static_cast<int>(i); }
};

struct MarkRunStarts {
  const LinearId* sorted;
  std::int32_t* starts_run;

  EMBSIM_HOST_DEVICE void operator()(std::int64_t i) const {
    starts_run[i] = i == 0 || sorted[i] != sorted[i - 1] ? 1 : 0;
  }
};

/// The last element of each run writes the run's value and where it ends.
struct WriteRuns {
  const LinearId* sorted;
  const std::int32_t* runs_so_far;
  std::int64_t size;
  LinearId* values;
  std::int32_t* ends;
  std::int32_t* length;

  EMBSIM_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int32_t runs = runs_so_far[i];
    if (i + 1 == size) {
      *length = runs;
    } else if (runs_so_far[i + 1] == runs) {
      return;
    }
    values[runs - 1] = sorted[i];
    ends[runs - 1] = static_cast<std::int32_t>(i + 1);
  }
};

/// `runs_so_far` is scratch.
template <class Launcher>
void write_runs(Launcher& launcher, View<const LinearId> sorted, View<std::int32_t> runs_so_far,
                View<LinearId> values, View<std::int32_t> ends, View<std::int32_t> length) {
  const std::int64_t n = sorted.size();
  launcher.for_each(n, MarkRunStarts{sorted.data(), runs_so_far.data()});
  launcher.inclusive_sum(runs_so_far);
  launcher.for_each(n, WriteRuns{sorted.data(), runs_so_far.data(), n, values.data(), ends.data(),
                                 length.data()});
}

struct CountRuns {
  const std::int32_t* ends;
  const std::int32_t* length;
  std::int32_t* counts;

  EMBSIM_HOST_DEVICE void operator()(std::int64_t run) const {
    if (run < *length) counts[run] = ends[run] - (run == 0 ? 0 : ends[run - 1]);
  }
};

/// The distinct values among any 64-bit ids, ascending.
struct DistinctIds {
  explicit DistinctIds(const Backend& backend)
      : sort(backend), ids(backend), ends(backend), length(backend, 1) {}

  /// Waits, and returns how many there are.
  template <class Launcher>
  std::int64_t find(Launcher& launcher, View<const RawId> all) {
    const std::int64_t n = all.size();
    const View<std::int32_t> positions = sort.values.resize(n);
    launcher.for_each(n, Iota{positions.data()});
    launcher.sort_pairs(all, positions, sort.sorted_keys.resize(n), sort.sorted_values.resize(n),
                        64);
    write_runs(launcher, sort.sorted_keys.view(), positions, ids.resize(n), ends.resize(n),
               length.view());
    return read_one(launcher, length);
  }

  PairSort<DistinctIds> sort;  ///< Its sorted values are positions in the input.
  Buffer<RawId> ids;
  Buffer<std::int32_t> ends;  ///< Of each id's run, in the sort.
  Buffer<std::int32_t> length;
};

struct UniqueWorkspace {
  explicit UniqueWorkspace(const Backend& backend)
      : sorted(backend), positions(backend), order(backend), ends(backend) {}

  Buffer<LinearId> sorted;
  Buffer<std::int32_t> positions;
  Buffer<std::int32_t> order;
  Buffer<std::int32_t> ends;
};

template <class Launcher>
void get_unique_indices(Stream& stream, View<const LinearId> ids, LinearId max_index,
                        const UniqueIndices& out) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& scratch = launcher.template workspace<UniqueWorkspace>();
  const std::int64_t n = ids.size();
  const View<LinearId> sorted = scratch.sorted.resize(n);
  const View<std::int32_t> positions = scratch.positions.resize(n);
  const View<std::int32_t> order = out.order.empty() ? scratch.order.resize(n) : out.order;
  const View<std::int32_t> ends = scratch.ends.resize(n);

  launcher.require(n, IdInSpace{ids.data(), max_index});
  launcher.for_each(n, Iota{positions.data()});
  launcher.sort_pairs(ids, positions, sorted, order, bits_for(max_index));

  write_runs(launcher, sorted, /*runs_so_far=*/positions, out.indices, ends, out.length);
  if (!out.counts.empty()) {
    launcher.for_each(n, CountRuns{ends.data(), out.length.data(), out.counts.data()});
  }
}

}  // namespace embsim::portable
