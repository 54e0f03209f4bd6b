#pragma once

#include <cstdint>

#include "core/ops/preconditions.h"
#include "core/portable/int_array.h"
#include "core/portable/launcher.h"

namespace embsim::portable {

/// A batch as steps and kernels read it. Indexing gives a bag's range, which lies within the
/// indices whatever the offsets hold.
struct Bags {
  struct Range {
    std::int64_t first;
    std::int64_t length;
  };

  explicit Bags(const JaggedView& batch)
      : indices(batch.indices),
        offsets(batch.offsets),
        weights(batch.per_sample_weights.empty() ? nullptr : batch.per_sample_weights.data()),
        is_padded(batch.is_padded()) {}

  EMBSIM_HOST_DEVICE Range operator[](std::int64_t bag) const {
    const std::int64_t first = offsets[bag];
    const std::int64_t end = offsets[bag + 1];
    return first >= 0 && first <= end && end <= indices.size() ? Range{first, end - first}
                                                               : Range{0, 0};
  }

  /// Whether the batch is padded, and its last offset may therefore be `offset`.
  EMBSIM_HOST_DEVICE bool starts_padding(std::int64_t offset) const {
    return is_padded && in_range(offset, indices.size()) && indices[offset] == kPruned;
  }

  IntArray indices;
  IntArray offsets;
  const float* weights;
  bool is_padded;
};

/// The check that offsets rise from 0 to the end of the ids.
struct OffsetRises {
  static constexpr Fault kFault = Fault::bad_offset;

  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const {
    const std::int64_t offset = bags.offsets[i];
    return (i == 0 ? offset == 0 : offset >= bags.offsets[i - 1]) &&
           (i + 1 < bags.offsets.size() || offset == bags.indices.size() ||
            bags.starts_padding(offset));
  }
  static Error error(std::int64_t i) { return error_for(kFault, i); }

  Bags bags;
};

/// Checks a batch's offsets on the backend, unless they are in host memory, where `require_batch`
/// has checked them.
template <class Launcher>
void require_rising(Launcher& launcher, const JaggedView& batch) {
  if (batch.offsets.memory() == Memory::host) return;
  launcher.require(batch.offsets.size(), OffsetRises{Bags(batch)});
}

/// A setting for each feature of a batch, found by the position of an index. Bad offsets lead to a
/// wrong feature, but never outside the table.
template <class Setting>
class ByFeature {
 public:
  struct Entry {
    std::int64_t first_bag;
    Setting setting;

    bool operator==(const Entry&) const = default;
  };

  /// `setting_of(f)` gives the setting of feature f.
  template <class SettingOf>
  ByFeature(WorkspaceStream& stream, const JaggedView& batch, const SettingOf& setting_of)
      : offsets_(batch.offsets), last_(batch.shape.features() - 1) {
    entries_ = upload_table(stream, last_ + 1, [&](int f) {
      return Entry{batch.shape.first_bag(f), setting_of(f)};
    });
  }

  EMBSIM_HOST_DEVICE int feature_at(std::int64_t position) const {
    return last_started(0, last_,
                        [&](int f) { return offsets_[entries_[f].first_bag] <= position; });
  }
  EMBSIM_HOST_DEVICE const Setting& at(std::int64_t position) const {
    return entries_[feature_at(position)].setting;
  }

 private:
  IntArray offsets_;
  int last_;
  const Entry* entries_ = nullptr;
};

}  // namespace embsim::portable
