#pragma once

#include <algorithm>

#include "core/portable/int_array.h"
#include "core/portable/launcher.h"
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

}  // namespace embsim::portable
