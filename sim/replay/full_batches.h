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
  double samples = 0;  ///< In each, on average.
  double worth = 0;    ///< How many of them all the trace's samples would make.
};

}  // namespace embsim
