#pragma once

#include "embsim/sharded_embedding.h"
#include "embsim/train.h"

namespace embsim {

/// This rank's batches as the model takes them: with labels, and with dense features on a
/// logarithmic scale.
Batches read_examples(TraceReader& trace, const TrainOptions& options,
                      const std::vector<TableOptions>& tables, const TrainResult& setting,
                      const Part& part);

}  // namespace embsim
