#pragma once

#include <algorithm>

#include "core/portable/features.h"
#include "embsim/bounds_check.h"

// Repairing bag after bag leaves each offset at the largest clamped one so far, so a scan does it
// without the race between neighbouring bags that FBGEMM's CUDA kernel has.

namespace embsim::portable {

/// Makes the offsets rise to the number of indices. For `warning`, it also counts each bag that was
/// bad when its turn came, and a bad last offset.
template <class Launcher>
void repair_offsets(Launcher& launcher, const BoundsCheckArgs& args) {
  const MutableIntArray offsets(args.offsets);
  const std::int64_t bags = offsets.size() - 1;
  const std::int64_t end = args.indices.size();
  const auto repaired = launcher.template workspace<Buffer<std::int32_t>>().resize(bags + 1);

  launcher.for_each(bags + 1, [=] EMBSIM_DEVICE(std::int64_t i) {
    const std::int64_t offset = i == bags ? end : offsets[i];
    repaired[i] = static_cast<std::int32_t>(std::clamp<std::int64_t>(offset, 0, end));
  });
  launcher.inclusive_max(repaired);

  const auto was_bad = [=] EMBSIM_DEVICE(std::int64_t i) {
    if (i == bags) return offsets[i] != end;
    const std::int64_t first = i == 0 ? offsets[0] : repaired[i];
    const std::int64_t last = i + 1 == bags ? end : offsets[i + 1];
    return first < 0 || first > last || last > end;
  };
  if (args.mode == BoundsCheckMode::warning) launcher.count(bags + 1, was_bad, args.warning);
  launcher.for_each(bags + 1, [=] EMBSIM_DEVICE(std::int64_t i) { offsets.set(i, repaired[i]); });
}

/// The check that an index is a row of its feature's table, is pruned, or belongs to no bag.
struct IndexInTable {
  static constexpr Fault kFault = Fault::index_outside_table;

  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const {
    const Row index = indices[i];
    if (index == kPruned || in_range(index, fewest_rows) || i < offsets[0]) return true;
    return in_range(index, rows.at(i));
  }
  Error error(std::int64_t i) const {
    return index_outside_table(i, indices[i], rows.feature_at(i), rows.at(i));
  }

  MutableIntArray indices;
  IntArray offsets;
  ByFeature<std::int64_t> rows;
  std::int64_t fewest_rows;  ///< An index below this needs no search for its feature.
};

template <class Launcher>
void bounds_check_indices(Stream& stream, const BoundsCheckArgs& args) {
  auto& launcher = static_cast<Launcher&>(stream);
  const JaggedView batch{args.shape, args.indices, args.offsets};
  const bool is_fatal = args.mode == BoundsCheckMode::fatal;
  if (!args.is_padded && is_fatal) require_rising(launcher, batch);
  if (!args.is_padded && !is_fatal) repair_offsets(launcher, args);
  const std::int64_t n = args.indices.size();
  if (n == 0 || args.shape.bags() == 0) return;

  const IndexInTable in_table{MutableIntArray(args.indices),
                              IntArray(args.offsets),
                              {launcher, batch, [&](int f) { return args.rows_per_table[f]; }},
                              std::ranges::min(args.rows_per_table)};
  if (is_fatal) return launcher.require(n, in_table);

  const auto repair_index = [=] EMBSIM_DEVICE(std::int64_t i) {
    if (in_table(i)) return false;
    in_table.indices.set(i, 0);
    return true;
  };
  if (args.mode == BoundsCheckMode::warning) return launcher.count(n, repair_index, args.warning);
  launcher.for_each(n, repair_index);
}

}  // namespace embsim::portable
