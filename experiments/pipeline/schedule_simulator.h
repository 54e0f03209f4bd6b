#pragma once

#include <array>
#include <memory>
#include <optional>

#include "embsim/pipeline.h"
#include "embsim/train_pipeline.h"
#include "experiments/pipeline/what_if.h"
#include "sim/costs/step_range.h"
#include "sim/planner/survey.h"
#include "sim/profile/profiled_job.h"
#include "sim/replay/full_batches.h"

namespace embsim {

/// The schedules that the options name. It throws if the options or the trace cannot be simulated.
std::vector<Schedule> checked_schedules(const TraceReader& trace, const PipelineOptions& options);

/// The policy of the options' caches, which refers to the options' plugins.
inline PolicyChoice policy_choice_of(const PipelineOptions& options) {
  return {options.policy, options.admission, options.admit_count, Turn::batch, &options.plugins};
}

/// Simulates training on a trace. It keeps what is the same for all schedules, and says in the
/// result what it has assumed. The jobs `pipeline` and `plan` both get their step times from it.
class ScheduleSimulator {
 public:
  /// A schedule as it runs with the job's postprocs, and the model under that schedule.
  struct Setup {
    Schedule schedule;
    ModelShape model;
  };

  /// The tables are simulated as `what_if` changes them, but a profile is fitted to them unchanged.
  ScheduleSimulator(TraceReader& trace, const PipelineOptions& options, PipelineResult& result,
                    const WhatIf& what_if = {});

  const Hardware& hardware() const { return hardware_; }
  /// The sharding's plan as `what_if` changes it, for a schedule that may `prefetch` ahead.
  ShardingPlan plan_with(bool prefetch, const WhatIf& what_if) const;
  /// The simulations that follow are of this sharding as it stands, which no `WhatIf` changes.
  void use(const ShardingOptions& sharding);

  /// How the trace is replayed for a plan: through the postprocs, and with which optimizer.
  LoadOptions load_options(const ShardingPlan& plan);

  /// The rows that each `kv` table is expected to hold. It is empty if there is no such table.
  KeptRows kept_rows();

  Setup set_up(const Schedule& given);
  ScheduleResult judge(const Schedule& given);

 private:
  void note(const std::string& text);
  /// Surveys the trace on the first call.
  const Survey& survey();
  void set_dense_time();
  void calibrate();
  void note_absent_stages(const Schedule& schedule);
  void measure(bool locks, const WhatIf& what_if);
  Cluster cluster_of(const ModelShape& model, bool locks);
  StepRange range_of(const Schedule& schedule, const Scenario& scenario, double step_us) const;
  void add_tiers(const Schedule& schedule, const Scenario& scenario, ScheduleResult& result);
  double break_even_us(const Schedule& schedule, ModelShape model, bool locks, double step_us);

  TraceReader& trace_;
  const PipelineOptions& options_;
  PipelineResult& result_;
  std::unique_ptr<const ProfiledJob> profiled_;  ///< What the options' profile shows, if any.
  bool leaves_out_caches_;  ///< Whether the trace's cached tables are taken to be in HBM.
  bool has_profiled_plan_ =
      true;  ///< Whether the plan is still the one that a profile is fitted to.
  WhatIf what_if_;
  ShardingOptions sharding_;
  FullBatches full_;
  std::unique_ptr<Stream> host_;
  Hardware hardware_;
  ShardingPlan plan_;
  std::vector<Postproc> chain_;
  ModelShape model_;
  std::array<std::optional<Loads>, 2> loads_;  ///< Without locked lines, and with them.
  std::optional<Survey> survey_;
};

}  // namespace embsim
