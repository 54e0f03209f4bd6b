#pragma once

#include "core/portable/launcher.h"
#include "embsim/postproc.h"

namespace embsim::portable {

/// Where each feature's columns lie in the two outputs.
struct ExpansionLayout {
  struct Feature {
    std::int64_t first_bag, bags;
    std::int64_t first_pooled;
    std::int64_t first_column;
    int dim;

    bool operator==(const Feature&) const = default;
  };

  ExpansionLayout(WorkspaceStream& stream, const Expansion& expansion)
      : inverse(expansion.inverse_indices.data()),
        count(expansion.shape.features()),
        samples(expansion.inverse_indices.size() / count) {
    std::int64_t pooled = 0;
    features = upload_table(stream, count, [&](int f) {
      const Feature feature{expansion.shape.first_bag(f), expansion.shape.batch_size(f, 0), pooled,
                            width, expansion.dims[f]};
      pooled += feature.bags * feature.dim;
      width += feature.dim;
      return feature;
    });
  }

  /// Whether inverse index `i` names a bag of its feature.
  EMBSIM_HOST_DEVICE bool is_sound(std::int64_t i) const {
    return in_range(inverse[i], features[i / samples].bags);
  }

  const std::int64_t* inverse;
  int count;
  std::int64_t samples;
  std::int64_t width = 0;
  const Feature* features = nullptr;
};

}  // namespace embsim::portable
