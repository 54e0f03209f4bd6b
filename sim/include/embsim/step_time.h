#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "embsim/timeline.h"

namespace embsim {

/// The time of one stage, as a mean over the simulated steps.
struct StageTime {
  /// The name of the host's time in enqueuing work and waking up, which is listed as a stage.
  static constexpr const char* kLaunches = "launches";
  /// The name of the writes to the stores of key-value tables, which are listed as a stage too.
  static constexpr const char* kWriteBack = "write_back";

  std::string stage;
  std::string stream;
  double us = 0;          ///< The stage's time if it ran alone, on its slowest rank.
  double exposed_us = 0;  ///< The stage's time on the critical path. These add up to the step.
};

/// A stretch of the critical path.
struct PathStep {
  std::string stage;
  int batch = 0;  ///< The batch, counted from the one that the step trains.
  int rank = 0;
  double us = 0;
};

/// A schedule in its steady state, as simulated.
struct StepTime {
  double step_us = 0;  ///< The mean time for one batch, also if gradients accumulate over several.
  /// The share of the time in collectives, copies and prefetches during which a GPU also computes.
  double overlap = 0;
  std::vector<StageTime> stages{};
  std::vector<PathStep> critical_path{};  ///< The critical path through the last step.
  std::int64_t extra_bytes = 0;  ///< The memory for the batches ahead, on the fullest rank.
  Timeline timeline{};           ///< The timeline of the busiest rank.
};

/// A part of the costs that is uncertain, and the steps if that part alone were wrong.
struct Assumption {
  std::string name;
  double low_factor = 1;  ///< The least that the part's real time may be, over its modelled one.
  double high_factor = 1;
  double low_us = 0;  ///< The shortest step within those factors.
  double high_us = 0;
};

/// The times between which a real step is likely to lie.
struct StepRange {
  double low_us = 0;
  double high_us = 0;
  std::vector<Assumption> assumptions{};  ///< Those that move the step most come first.
};

}  // namespace embsim
