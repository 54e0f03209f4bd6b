#pragma once

#include <cstdint>
#include <vector>

#include "core/ops/preconditions.h"
#include "core/portable/int_array.h"
#include "core/portable/launcher.h"

namespace embsim::portable {

/// Offsets that only the backend can read are checked there.
struct OffsetRises {
  static constexpr Fault kFault = Fault::bad_offset;

  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const {
    return (i == 0 ? offsets[0] == 0 : offsets[i] >= offsets[i - 1]) &&
           (i + 1 < offsets.size() || offsets[i] == end);
  }
  static Error error(std::int64_t i) { return error_for(kFault, i); }

  IntArray offsets;
  std::int64_t end;
};

template <class Launcher>
void require_rising(Launcher& launcher, const JaggedView& batch) {
  if (batch.offsets.memory() == Memory::host) return;
  launcher.require(batch.offsets.size(),
                   OffsetRises{IntArray(batch.offsets), batch.indices.size()});
}

/// Something for each feature of a batch, found by the position of an index. Whatever the offsets
/// hold, it finds one.
template <class Setting>
class ByFeature {
 public:
  struct Entry {
    std::int64_t first_bag;
    Setting setting;

    bool operator==(const Entry&) const = default;
  };

  /// `setting_of(f)` gives each feature's. It also has the offsets checked.
  template <class Launcher, class SettingOf>
  ByFeature(Launcher& launcher, const JaggedView& batch, const SettingOf& setting_of)
      : offsets_(batch.offsets), last_(batch.shape.features() - 1) {
    auto& scratch = launcher.template workspace<Workspace>();
    scratch.entries.clear();
    for (int f = 0; f <= last_; ++f)
      scratch.entries.push_back({batch.shape.first_bag(f), setting_of(f)});
    entries_ = scratch.table.upload(launcher, scratch.entries);
    require_rising(launcher, batch);
  }

  EMBSIM_HOST_DEVICE int feature_at(std::int64_t position) const {
    return last_started(0, last_,
                        [&](int f) { return offsets_[entries_[f].first_bag] <= position; });
  }
  EMBSIM_HOST_DEVICE const Setting& at(std::int64_t position) const {
    return entries_[feature_at(position)].setting;
  }

 private:
  struct Workspace {
    explicit Workspace(const Backend& backend) : table(backend) {}

    std::vector<Entry> entries;
    DeviceTable<Entry> table;
  };

  IntArray offsets_;
  int last_;
  const Entry* entries_ = nullptr;
};

}  // namespace embsim::portable
