#pragma once

#include <algorithm>

#include "core/ops/preconditions.h"
#include "core/portable/int_array.h"
#include "core/portable/launcher.h"
#include "embsim/bounds_check.h"

// Repairing bag after bag leaves each offset at the largest clamped one so far, so a scan does it
// without the race between neighbouring bags that FBGEMM's CUDA kernel has.

namespace embsim::portable {

struct OffsetInOrder {
  static constexpr Fault kFault = Fault::bad_offset;

  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const {
    const bool rises = i == 0 ? offsets[0] == 0 : offsets[i] >= offsets[i - 1];
    return rises && (i + 1 < offsets.size() || offsets[i] == end);
  }
  static Error error(std::int64_t i) { return error_for(kFault, i); }

  IntArray offsets;
  std::int64_t end;
};

struct ClampOffset {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t offset = i + 1 == offsets.size() ? end : offsets[i];
    clamped[i] = static_cast<std::int32_t>(std::clamp<std::int64_t>(offset, 0, end));
  }

  IntArray offsets;
  std::int64_t end;
  std::int32_t* clamped;
};

/// Whether bag i was bad when its turn came, or after the last bag, whether the last offset was.
struct NeededRepair {
  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const {
    const std::int64_t bags = offsets.size() - 1;
    if (i == bags) return offsets[i] != end;
    const std::int64_t first = i == 0 ? offsets[0] : repaired[i];
    const std::int64_t last = i + 1 == bags ? end : offsets[i + 1];
    return first < 0 || first > last || last > end;
  }

  IntArray offsets;
  std::int64_t end;
  const std::int32_t* repaired;
};

struct StoreOffset {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t i) const { offsets.set(i, repaired[i]); }

  MutableIntArray offsets;
  const std::int32_t* repaired;
};

struct BoundedFeature {
  std::int64_t first_bag;
  std::int64_t rows;

  bool operator==(const BoundedFeature&) const = default;
};

struct IndexInTable {
  static constexpr Fault kFault = Fault::index_outside_table;

  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const {
    const Row index = indices[i];
    if (index == kPruned || in_range(index, fewest_rows) || i < offsets[0]) return true;
    return in_range(index, features[feature_at(i)].rows);
  }
  EMBSIM_HOST_DEVICE int feature_at(std::int64_t i) const {
    return last_started(0, last_feature,
                        [&](int f) { return offsets[features[f].first_bag] <= i; });
  }
  Error error(std::int64_t i) const {
    return index_outside_table(i, indices[i], feature_at(i), features[feature_at(i)].rows);
  }

  MutableIntArray indices;
  IntArray offsets;
  const BoundedFeature* features;
  int last_feature;
  std::int64_t fewest_rows;  ///< An index below it needs no search for its feature.
};

struct RepairIndex {
  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const {
    if (in_table(i)) return false;
    in_table.indices.set(i, 0);
    return true;
  }

  IndexInTable in_table;
};

struct BoundsWorkspace {
  explicit BoundsWorkspace(const Backend& backend) : table(backend), repaired(backend) {}

  std::vector<BoundedFeature> features;
  DeviceTable<BoundedFeature> table;
  Buffer<std::int32_t> repaired;
};

template <class Launcher>
void bounds_check_indices(Stream& stream, const BoundsCheckArgs& args) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& scratch = launcher.template workspace<BoundsWorkspace>();
  const MutableIntArray offsets(args.offsets);
  const std::int64_t n = args.indices.size();
  const bool counts = args.mode == BoundsCheckMode::warning;

  if (args.mode == BoundsCheckMode::fatal) {
    launcher.require(offsets.size(), OffsetInOrder{offsets, n});
  } else {
    const View<std::int32_t> repaired = scratch.repaired.resize(offsets.size());
    launcher.for_each(offsets.size(), ClampOffset{offsets, n, repaired.data()});
    launcher.inclusive_max(repaired);
    if (counts)
      launcher.count(offsets.size(), NeededRepair{offsets, n, repaired.data()}, args.warning);
    launcher.for_each(offsets.size(), StoreOffset{offsets, repaired.data()});
  }
  if (n == 0 || args.shape.bags() == 0) return;

  scratch.features.clear();
  for (int f = 0; f < args.shape.features(); ++f) {
    scratch.features.push_back({args.shape.first_bag(f), args.rows_per_table[f]});
  }
  const IndexInTable in_table{
      MutableIntArray(args.indices), offsets, scratch.table.upload(stream, scratch.features),
      args.shape.features() - 1,
      *std::min_element(args.rows_per_table.begin(), args.rows_per_table.end())};
  if (args.mode == BoundsCheckMode::fatal) return launcher.require(n, in_table);
  if (counts) return launcher.count(n, RepairIndex{in_table}, args.warning);
  launcher.for_each(n, RepairIndex{in_table});
}

}  // namespace embsim::portable
