#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/files.h"
#include "embsim/communicator.h"
#include "embsim/quality.h"
#include "embsim/trace.h"

namespace embsim {

/// A model's predictions of some samples, each beside its label.
class Predictions {
 public:
  void add(const SampleBatch& batch, std::span<const float> logits);
  /// Gives every rank the predictions of all, in the trace's order.
  void gather(Communicator& ranks);

  /// Scores at least one prediction. A label y between 0 and 1 counts as y of a positive sample and
  /// 1 - y of a negative one.
  Quality quality() const;
  /// A line for each sample, with its number in the trace, its label and the predicted probability.
  std::string csv() const;
  static OutputKind csv_kind();

 private:
  struct Prediction {
    std::int64_t sample;
    double label;
    double probability;
  };

  double pairs_in_order() const;

  std::vector<Prediction> all_;
};

/// Why a quality has no AUC, if it has none.
std::optional<std::string> why_no_auc(const Quality& quality);

}  // namespace embsim
