#pragma once

#include <cstdint>
#include <vector>

#include "embsim/trace.h"

namespace embsim {

/// A trace's batches without the short ones, such as the last of an import or of an epoch. What one
/// step costs must be taken from these.
struct FullBatches {
  /// A batch is short if it has fewer samples than most have. Where sizes vary so much that none is
  /// that common, it must have under half of their median.
  explicit FullBatches(TraceReader& trace);

  std::vector<std::int64_t> numbers;
  double samples = 0;  ///< The mean number of samples in a full batch.
  double worth = 0;    ///< How many full batches all the trace's samples would make.
};

}  // namespace embsim
