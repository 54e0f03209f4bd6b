#pragma once

#include <cstdint>
#include <optional>

#include "embsim/fields.h"

namespace embsim {

/// How well a model predicts some samples' labels.
struct Quality {
  std::int64_t samples = 0;
  double mean_label = 0;
  /// The area under the ROC curve, in which a tie counts half. It needs labels of both classes.
  std::optional<double> auc{};
  /// The log loss, over that of always predicting the mean label. It needs labels of both classes.
  std::optional<double> normalized_entropy{};
  double log_loss = 0;  ///< The mean over the samples, by the natural logarithm.
};
Fields fields_of(const Quality& quality);

}  // namespace embsim
