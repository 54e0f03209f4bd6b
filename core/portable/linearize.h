#pragma once

#include "core/ops/preconditions.h"
#include "core/portable/int_array.h"
#include "core/portable/launcher.h"
#include "embsim/linearize.h"

namespace embsim::portable {

/// Where one feature's table lies among the linear ids.
struct FeatureRows {
  LinearId first_id;  ///< Negative if it is uncached.
  std::int64_t rows;

  bool operator==(const FeatureRows&) const = default;
};

/// Writes one row's linear id, and returns whether its feature and row exist.
struct LinearizeUpdate {
  static constexpr Fault kFault = Fault::bad_update;

  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const {
    const bool known = in_range(feature_of[i], feature_count);
    const FeatureRows feature = known ? features[feature_of[i]] : FeatureRows{-1, 0};
    const bool real = feature.first_id >= 0 && rows[i] >= 0;
    const bool present = real && rows[i] < feature.rows;
    out.set(i, present ? feature.first_id + rows[i] : sentinel);
    return known && real == present;
  }
  Error error(std::int64_t i) const { return bad_update(i, feature_of[i], rows[i], *space); }

  IntArray feature_of;
  IntArray rows;
  MutableIntArray out;
  const FeatureRows* features;
  int feature_count;
  LinearId sentinel;
  const CacheSpace* space;  ///< On the host.
};

template <class Launcher>
void linearize_cache_indices_from_row_idx(Stream& stream, const CacheSpace& space,
                                          ConstAnyView features, ConstAnyView rows, AnyView out) {
  auto& launcher = static_cast<Launcher&>(stream);
  const FeatureRows* table = upload_table(launcher, space.features(), [&](int f) {
    return FeatureRows{space.first_id(f), space.rows(f)};
  });
  launcher.require(out.size(),
                   LinearizeUpdate{IntArray(features), IntArray(rows), MutableIntArray(out), table,
                                   space.features(), space.sentinel(), &space});
}

}  // namespace embsim::portable
