#pragma once

#include <cstdint>

#include "core/portable/launcher.h"
#include "core/preconditions.h"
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

struct CountRuns {
  const std::int32_t* ends;
  const std::int32_t* length;
  std::int32_t* counts;

  EMBSIM_HOST_DEVICE void operator()(std::int64_t run) const {
    if (run < *length) counts[run] = ends[run] - (run == 0 ? 0 : ends[run - 1]);
  }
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

  const View<std::int32_t> runs_so_far = positions;  // The sort is done with them.
  launcher.for_each(n, MarkRunStarts{sorted.data(), runs_so_far.data()});
  launcher.inclusive_sum(runs_so_far);
  launcher.for_each(n, WriteRuns{sorted.data(), runs_so_far.data(), n, out.indices.data(),
                                 ends.data(), out.length.data()});
  if (!out.counts.empty()) {
    launcher.for_each(n, CountRuns{ends.data(), out.length.data(), out.counts.data()});
  }
}

}  // namespace embsim::portable
