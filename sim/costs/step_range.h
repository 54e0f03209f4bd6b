#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sim/costs/cost_model.h"

// How far a simulated step may be from a real one. Each thing that is uncertain is set to both ends
// of its range in turn, and a few steps are simulated.

namespace embsim {

/// All that decides the costs of a schedule's stages.
struct Scenario {
  Hardware hardware;
  Loads loads;
  ModelShape model;
  double step_factor = 1;  ///< What multiplies the whole step.
};

/// Simulates a few steps. If `fitted` is given, the fitted times are taken from that scenario.
double short_run_step_us(const Schedule& schedule, const Scenario& scenario,
                         const Scenario* fitted = nullptr);

/// A part of the costs whose real time may be from `low` to `high` times the modelled one.
struct Uncertainty {
  std::string name;
  double low;
  double high;
  std::function<void(Scenario& scenario, double factor)> scale;
};

/// The uncertainties of the cost model, whose ranges docs/explanation/hardware.md explains. None of
/// them moves a stage whose time the model gives, except that of an assumed dense model.
std::vector<Uncertainty> uncertainties_of(const Scenario& scenario, bool is_dense_assumed);

/// What remains of a fit to a profile, whose simulated step was off by the share `error`.
Uncertainty uncertainty_of_fit(double error);

/// The range around `step_us`, if the uncertainties are independent of each other. With
/// `pins_fits`, they do not move the times that were fitted to a profile.
StepRange step_range(const Schedule& schedule, const Scenario& scenario,
                     const std::vector<Uncertainty>& uncertainties, double step_us,
                     bool pins_fits = false);

}  // namespace embsim
