#pragma once

#include "embsim/pipeline.h"
#include "sim/costs/cost_model.h"
#include "sim/profile/profiled_job.h"

// Fits the cost model to the job that a PyTorch profile shows.

namespace embsim {

/// Reads the options' profiles, if there are any. Throws if they show no training step.
std::unique_ptr<const ProfiledJob> read_profiled_job(const PipelineOptions& options);

/// The options' sharding. If that does not give the ranks, the profile does.
ShardingOptions sharding_of(const PipelineOptions& options, const ProfiledJob* job);

/// Whether the profile looks tables up without any cache, and the options ask for none.
bool ran_without_caches(const PipelineOptions& options, const ProfiledJob* job);

/// The schedule that the profile ran, unless the options name another.
Schedule schedule_of(const PipelineOptions& options, const ProfiledJob& job);

/// Adds to a schedule the stage `other` at the end of the step. With `late_postproc`, it also adds
/// a postproc at the start of forward, which no lookup awaits.
void add_profiled_stages(Schedule& schedule, bool late_postproc);

/// The cost model's time for each stage that depends on the plan, as a mean over so many batches.
/// A rank's profile is compared with that very rank only if a plan says which tables it has.
std::map<Role, double> modelled_times(const Cluster& cluster, std::int64_t batches,
                                      const ProfiledJob& job, bool has_plan);

/// What the profile alone says of a calibration. `ran` is the job's schedule.
Calibration calibration_of(const ProfiledJob& job, const Schedule& ran);

/// Sets the model's `fits` and `stage_us`, and lists the stages in the calibration. With
/// `keeps_waiting`, collectives are fitted to their whole recorded time.
void fit_stages(const ProfiledJob& job, const std::map<Role, double>& modelled, bool keeps_waiting,
                ModelShape& model, Calibration& calibration);

/// Adds to the result's notes and warnings whatever limits its `calibration`.
void add_remarks(const ProfiledJob& job, const PipelineOptions& options, PipelineResult& result);

}  // namespace embsim
