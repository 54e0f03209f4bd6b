#pragma once

#include <array>
#include <functional>

#include "embsim/step_time.h"
#include "runtime/pipeline/schedule.h"

namespace embsim {

/// What one stage takes for one batch on one rank.
struct StageCost {
  /// What the stages of one rank share.
  enum Resource : std::uint8_t { gpu, link_to_gpu, link_to_host, copy_engine, fabric, kResources };

  double us = 0;                            ///< The time when nothing else runs.
  double launch_us = 0;                     ///< The host's time in launching the stage.
  std::array<double, kResources> shares{};  ///< The share of each resource in use.
  double bytes = 0;        ///< What the stage leaves on the GPU until its batch is trained.
  double trailing_us = 0;  ///< The host's further time in the stage, once that can start.
  /// The time of the writes that the stage leaves behind, which only its next batch waits for.
  double background_us = 0;
};

/// The ranks that run a schedule, and what its stages take there.
struct Cluster {
  int ranks = 1;
  double wake_us = 0;  ///< The host's delay in going on after a wait.
  std::function<StageCost(const Stage& stage, std::int64_t batch, int rank)> cost;
  bool has_replicas = false;  ///< Some tables are data-parallel, and so have gradients to reduce.
};

/// The batches that it takes to see some steps in the steady state. The steps are rounded up to
/// whole periods of gradient accumulation.
struct SteadyWindow {
  SteadyWindow(const Schedule& schedule, int steps)
      : first(schedule.in_whole_periods(2L * schedule.slots())),
        last(first + schedule.in_whole_periods(steps) - 1),
        batches(last + 1 + schedule.slots()) {}

  std::int64_t first, last;  ///< The batches that count.
  std::int64_t batches;
};

/// The step time that a run shows in that window.
double measured_step_us(const Timeline& timeline, const SteadyWindow& window);

/// Simulates that many steps from `start_batch` on, with a fill before them and a drain after. A
/// wait for what is not yet enqueued is left out. Without `explain`, it gives only `step_us`.
StepTime time_schedule(Schedule schedule, const Cluster& cluster, int steps, bool explain = true);

}  // namespace embsim
