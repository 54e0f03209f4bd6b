#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "embsim/fields.h"
#include "embsim/timeline.h"

namespace embsim {

struct ProfileOptions {
  /// Multiplies the time of the kernels and copies in whose name the pattern is found. For a
  /// collective whose ranks are all known, that is the time of its transfer.
  struct Scale {
    std::string pattern;  ///< An ECMAScript regular expression.
    double factor = 1;
  };

  std::vector<Scale> scales{};
  int threads = 0;
};
Fields fields_of(ProfileOptions& options);

/// A step's time is that from the first step's start until host and GPU have finished, divided by
/// the number of steps.
struct ProfileFigures {
  double measured_step_us = 0;
  double replayed_step_us = 0;  ///< A replayed step, with the scales applied.
  double unscaled_step_us = 0;
  /// The share of NCCL's time in which another kernel runs. None without collectives.
  std::optional<double> measured_overlap{};
  std::optional<double> replayed_overlap{};
  /// The median error of a kernel's start within its step, without the scales, as a share of a
  /// step.
  double start_error = 0;
  /// A step's time in collectives, as recorded. It takes several ranks to split it.
  double collective_us = 0;
  std::optional<double> transfer_us{};
  std::optional<double> waiting_us{};
};
Fields fields_of(const ProfileFigures& figures);

struct RankProfile : ProfileFigures {
  std::string file;
  std::optional<int> rank{};
  double dispatch_gap_us = 0;
};

/// The kernels or ranges of one name, or a stage. Its figures are those of a mean step on a mean
/// rank. A range includes the work that was launched in it, and the ranges that it holds.
struct ProfilePart {
  std::string name{};
  std::string stage{};  ///< The stage that has most of the part's time.
  /// The time on the unscaled replay's critical path, on whichever rank that path runs.
  double critical_us = 0;
  double gpu_us = 0;
  double host_us = 0;     ///< Without `blocked_us`.
  double blocked_us = 0;  ///< The host's time in waiting for the GPU.
  double calls = 0;       ///< Of a stage, its kernels and copies.
};
Fields fields_of(const ProfilePart& part);

/// The figures of all ranks. A step runs from the earliest rank's start to the latest one's end,
/// and the collectives' times are means.
struct ProfileResult : ProfileFigures {
  struct Scaled : ProfileOptions::Scale {
    std::int64_t kernels = 0;  ///< The kernels that match, on all ranks.
  };

  std::int64_t steps = 0;
  std::vector<RankProfile> ranks{};
  std::vector<Scaled> scales{};
  std::vector<ProfilePart> stages{};  ///< In the order of a serial loop.
  /// Kernels and annotated ranges, with the most time on the critical path first.
  std::vector<ProfilePart> kernels{}, ranges{};
  std::vector<std::string> incomplete{};  ///< The signs that events are missing.
  std::vector<std::string> notes{};
  std::vector<Timeline> timelines{};  ///< Each rank's, as recorded and as replayed.
};
Fields fields_of(const ProfileResult& result);

/// Replays PyTorch profiles: one rank's, or one for each rank of a run.
ProfileResult profile(const std::vector<std::filesystem::path>& files,
                      const ProfileOptions& options = {});

}  // namespace embsim
