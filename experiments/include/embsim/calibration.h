#pragma once

#include <optional>
#include <string>
#include <vector>

#include "embsim/fields.h"

namespace embsim {

/// One stage of a mean step, in a profile and in the simulation that is fitted to it.
struct FittedStage {
  std::string stage;
  /// The GPU's time in the profile, without `waiting_us`. None if the profile does not show it.
  std::optional<double> measured_us{};
  double waiting_us = 0;  ///< The time that the stage's collectives waited for other ranks.
  /// The cost model's time for the profiled job, if the stage depends on the plan.
  std::optional<double> modelled_us{};
  std::optional<double> factor{};  ///< What multiplies the modelled time, under any plan.
  double fitted_us = 0;            ///< The GPU's time that is simulated.
  double host_us = 0;              ///< The host's time in the profile, without waiting for the GPU.
};
Fields fields_of(const FittedStage& stage);

/// How the simulator was fitted to a PyTorch profile. The simulated step uses times from the
/// measured one, so their agreement does not validate the simulator.
struct Calibration {
  double error() const { return simulated_step_us / measured_step_us - 1; }

  int profiled_ranks = 0;
  std::string schedule;  ///< The schedule that the profile ran.
  bool pipeline_postproc = false;
  double measured_step_us = 0;
  double simulated_step_us = 0;
  /// If some ranks' profiles are missing: the simulated step with the collectives at their whole
  /// recorded time.
  std::optional<double> step_with_waiting_us{};
  std::vector<FittedStage> stages{};
  std::vector<std::string> not_shown{};  ///< The stages that keep the cost model's time.
  std::vector<std::string> postproc_ranges{};
};
Fields fields_of(const Calibration& calibration);

}  // namespace embsim
