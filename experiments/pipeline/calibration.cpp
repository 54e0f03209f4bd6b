#include "experiments/pipeline/calibration.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <cmath>

#include "core/base/fields.h"
#include "embsim/error.h"
#include "sim/costs/ddp.h"

namespace embsim {
namespace {

/// A factor beyond this, either way, is more than the cost model's own error explains.
constexpr double kPlausibleFactor = 3;
/// A stage that takes less than this share of the step is not worth a warning.
constexpr double kSlightShare = 0.01;
/// A simulated step that is further than this from the measured one gets a warning.
constexpr double kTrustedError = 0.1;

const Recording& first_recording(const ProfiledJob& job) {
  return job.profile.ranks.front().recording;
}

FittedStage fitted(Role role, const MeasuredStage& measured, double modelled_us,
                   bool keeps_waiting) {
  FittedStage own{.stage = stage_name(role),
                  .waiting_us = measured.waiting_us,
                  .fitted_us = modelled_us,
                  .host_us = measured.host_us};
  if (depends_on_plan(role)) own.modelled_us = modelled_us;
  // A stage that only the host works in takes no time on the GPU, but under another plan it might.
  const bool is_on_host = measured.host_us > 0 && !depends_on_plan(role) && role != Role::copy;
  if (measured.gpu_us == 0 && !is_on_host) return own;
  own.measured_us = measured.gpu_us;
  if (own.modelled_us == 0) return own;
  own.fitted_us = measured.gpu_us + (keeps_waiting ? measured.waiting_us : 0);
  if (own.modelled_us) own.factor = own.fitted_us / modelled_us;
  return own;
}

void warn_of_setting(const ProfiledJob& job, const PipelineOptions& options,
                     PipelineResult& result) {
  const Recording& recording = first_recording(job);
  if (recording.world_size.value_or(result.ranks) != result.ranks)
    result.warnings.push_back(fmt::format(
        "the profile is of {}, but it is fitted as a job of {}, so the factors are wrong; give "
        "the profiled job's `ranks` or `plan`",
        pluralize(*recording.world_size, "rank"), result.ranks));
  // A built-in profile's name has parts such as "a100" and "40gb". A file's name says nothing.
  const std::string gpu = absl::AsciiStrToLower(recording.gpu);
  const std::vector<std::string> parts = absl::StrSplit(result.hardware, '-');
  const auto is_in_name = [&](const std::string& part) { return absl::StrContains(gpu, part); };
  if (options.hardware != "here" && !std::filesystem::exists(options.hardware) && !gpu.empty() &&
      !std::ranges::all_of(parts, is_in_name))
    result.warnings.push_back(
        fmt::format("the profile is from {}, but the costs are those of {}. The fitted times stay "
                    "those of the profile's GPU; pass its `hardware`",
                    in_quotes(recording.gpu), result.hardware));
  if (!recording.marks_steps)
    result.warnings.emplace_back(
        "the profile marks no steps, so all of it is fitted as one; call the profiler's step()");
}

void warn_of_stages(const ProfiledJob& job, PipelineResult& result) {
  std::vector<std::string> far;
  std::vector<std::string> unplanned;
  std::vector<std::string> unseen;
  for (const FittedStage& own : result.calibration->stages) {
    const double us = std::max(own.measured_us.value_or(0), own.modelled_us.value_or(0));
    if (!own.modelled_us || us < kSlightShare * job.step_us) continue;
    if (!own.measured_us) {
      unseen.push_back(own.stage);
    } else if (!own.factor) {
      unplanned.push_back(own.stage);
    } else if (std::max(*own.factor, 1 / *own.factor) > kPlausibleFactor) {
      far.push_back(fmt::format("{} ({:.2f})", own.stage, *own.factor));
    }
  }
  const auto warn = [&](const std::vector<std::string>& stages,
                        fmt::format_string<std::string> text) {
    if (!stages.empty()) result.warnings.push_back(fmt::format(text, joined(stages)));
  };
  warn(far,
       "the factor is far from 1 for {}, and may not hold for other plans; check that the trace, "
       "its batch size, `plan` and `dense_parameters` are those of the profiled job");
  if (!far.empty() && job.lacks_ranks())
    result.warnings.back() += ". A collective's may come from waiting: give every rank's profile";
  warn(unplanned,
       "the profile has {}, but the plan does not, so that time is not simulated; give the "
       "profiled job's `plan`");
  warn(unseen,
       "the plan has {}, but the profile does not, so the simulated step has more work than the "
       "measured one");
}

void warn_of_error(const ProfiledJob& job, PipelineResult& result) {
  const double error = result.calibration->error();
  if (std::abs(error) <= kTrustedError) return;
  std::string text = fmt::format(
      "even when fitted, the simulated step is {:+.0f}% off the profile's, so do not trust small "
      "differences between schedules or plans",
      100 * error);
  double blocked_us = 0;
  for (const auto& [role, stage] : job.stages) blocked_us += stage.blocked_us;
  if (error < 0 && blocked_us > kTrustedError * job.step_us)
    text += fmt::format(
        ". The profile's host waits {} us a step for the GPU, perhaps at points where the schedule "
        "does not; `embsim profile` shows where",
        with_commas(std::llround(blocked_us)));
  result.warnings.push_back(text);
}

}  // namespace

std::unique_ptr<const ProfiledJob> read_profiled_job(const PipelineOptions& options) {
  if (options.profile.empty() || options.run) {
    for (const auto& [name, value] : {std::pair("postproc_range", &options.postproc_range),
                                      {"profile_schedule", &options.profile_schedule}}) {
      if (!value->empty())
        throw Error(name, "needs a profile that is fitted", "pass `from_profile`, without `run`");
    }
  }
  if (options.profile.empty()) return nullptr;
  auto job = std::make_unique<const ProfiledJob>(
      profiled_job(read_profile(options.profile, options.stream.threads), options.postproc_range));
  if (!job->shows(Role::backward) && !options.stage_us.contains("backward"))
    throw Error(first_recording(*job).file, "has no kernels from autograd's thread",
                "profile a training step, or pass `dense_us`");
  return job;
}

ShardingOptions sharding_of(const PipelineOptions& options, const ProfiledJob* job) {
  ShardingOptions sharding = options.sharding;
  if (job != nullptr && !options.run && !sharding.ranks && !sharding.has_plan())
    sharding.ranks =
        std::max<int>(first_recording(*job).world_size.value_or(1), std::ssize(job->profile.ranks));
  return sharding;
}

bool ran_without_caches(const PipelineOptions& options, const ProfiledJob* job) {
  return job != nullptr && job->shows(Role::lookup) && !job->shows(Role::prefetch) &&
         !options.run && !options.load_factor && !options.sharding.has_plan();
}

Schedule schedule_of(const PipelineOptions& options, const ProfiledJob& job) {
  Schedule schedule =
      load_schedule(options.profile_schedule.empty() ? job.schedule : options.profile_schedule);
  if (job.accumulate > 1) schedule.accumulate_over(job.accumulate);
  if (job.stages.contains(Role::postproc)) schedule.pipeline_postproc = job.pipeline_postproc;
  return schedule;
}

void add_profiled_stages(Schedule& schedule, bool late_postproc) {
  const auto forward =
      std::ranges::find(schedule.step, schedule.stage_of(Role::forward), &Entry::stage);
  if (forward == schedule.step.end()) return;
  const Entry other{static_cast<int>(schedule.stages.size()), forward->batch, forward->stream_id};
  if (late_postproc) {
    Entry postproc = *forward;
    postproc.stage = schedule.stage_of(Role::postproc, /*late=*/true);
    schedule.step.insert(forward, postproc);
  }
  if (std::ranges::count(schedule.stages, stage_name(kOtherStage), &Stage::name) == 0) {
    schedule.stages.push_back({stage_name(kOtherStage)});
    schedule.step.push_back(other);
  }
}

std::map<Role, double> modelled_times(const Cluster& cluster, std::int64_t batches,
                                      const ProfiledJob& job, bool has_plan) {
  std::vector<int> ranks;
  for (int rank = 0; rank < cluster.ranks; ++rank) {
    const auto is_it = [&](const ProfiledRank& own) { return own.recording.rank == rank; };
    if (!has_plan || first_recording(job).world_size != cluster.ranks ||
        !first_recording(job).rank || std::ranges::any_of(job.profile.ranks, is_it))
      ranks.push_back(rank);
  }
  std::map<Role, double> times;
  std::vector<Stage> stages = standard_stages();
  std::erase_if(stages, std::mem_fn(&Stage::late));
  if (cluster.has_replicas) stages.push_back(table_all_reduce());
  for (const Stage& stage : stages) {
    // Without the job's plan, some ranks may have no table here. The profiled ones had some.
    const auto is_idle = [&](int rank) {
      return !has_plan && cluster.cost(stage, 0, rank).us == 0;
    };
    const auto busy =
        std::max<std::int64_t>(1, std::ssize(ranks) - std::ranges::count_if(ranks, is_idle));
    double& us = times[stage.role];
    for (std::int64_t batch = 0; batch < batches; ++batch) {
      for (const int rank : ranks)
        us += cluster.cost(stage, batch, rank).us / static_cast<double>(batches * busy);
    }
  }
  return times;
}

Calibration calibration_of(const ProfiledJob& job, const Schedule& ran) {
  return {.profiled_ranks = static_cast<int>(job.profile.ranks.size()),
          .schedule = ran.name,
          .pipeline_postproc = ran.pipeline_postproc,
          .measured_step_us = job.step_us,
          .postproc_ranges = job.postproc_ranges};
}

void fit_stages(const ProfiledJob& job, const std::map<Role, double>& modelled, bool keeps_waiting,
                ModelShape& model, Calibration& calibration) {
  MeasuredStages stages = job.stages;
  for (const auto& [role, us] : modelled) {
    if (us > 0) stages.try_emplace(role);
  }
  calibration.stages.clear();
  calibration.not_shown.clear();
  for (const auto& [role, measured] : stages) {
    const double modelled_us = modelled.contains(role) ? modelled.at(role) : 0;
    const FittedStage own = fitted(role, measured, modelled_us, keeps_waiting);
    calibration.stages.push_back(own);
    if (!own.measured_us && modelled_us > 0) calibration.not_shown.push_back(own.stage);
    if (role == Role::read) {
      model.stage_us[own.stage] = own.host_us;  // The host runs this stage itself.
      continue;
    }
    if (own.factor || own.host_us > 0) model.fits[own.stage] = {own.factor, own.host_us};
    if (own.measured_us && !own.modelled_us) model.stage_us[own.stage] = own.fitted_us;
  }
}

void add_remarks(const ProfiledJob& job, const PipelineOptions& options, PipelineResult& result) {
  for (const ProfiledRank& rank : job.profile.ranks) {
    for (const std::string& sign : rank.program.missing)
      result.warnings.push_back(fmt::format(
          "{} is incomplete, so its stages' times may be wrong: {}", rank.recording.file, sign));
  }
  if (!result.calibration) return;
  warn_of_setting(job, options, result);
  warn_of_stages(job, result);
  warn_of_error(job, result);
  for (const auto& [stage, us] : options.stage_us) {
    if (std::ranges::count(result.calibration->stages, stage, &FittedStage::stage) > 0)
      result.notes.push_back(fmt::format(
          "the time that you gave for {} replaces the fitted one in the schedules", stage));
  }
  if (job.accumulate > 1)
    result.notes.push_back(
        fmt::format("the profile runs its optimizer once in {} steps, so the times of that, of "
                    "all_reduce and of zero_grad are those of one run",
                    job.accumulate));
  if (ran_without_caches(options, &job))
    result.notes.emplace_back(
        "the profile has no kernels of a cache, so the profiled job's tables are taken to be in "
        "HBM");
  if (!job.postproc_feeds_lookups)
    result.notes.emplace_back(
        "the profile distributes ids ahead of its postproc, so no lookup waits for that postproc");
}

Fields fields_of(const FittedStage& stage) {
  return {
      {"stage", stage.stage, "its name; `other` holds what belongs to no stage"},
      {"measured_us", stage.measured_us, "the GPU's time in the profile, if that shows it"},
      {"waiting_us", stage.waiting_us, "the further time spent waiting for other ranks"},
      {"modelled_us", stage.modelled_us, "the cost model's time, if it depends on the plan"},
      {"factor", stage.factor, "what multiplies the modelled time, under any plan"},
      {"fitted_us", stage.fitted_us, "the GPU's time that is simulated"},
      {"host_us", stage.host_us, "the host's time in the profile, without waiting for the GPU"}};
}

Fields fields_of(const Calibration& calibration) {
  return {
      {"profiled_ranks", calibration.profiled_ranks, "the ranks whose profiles were given"},
      {"schedule", calibration.schedule, "the schedule that the profile ran"},
      {"pipeline_postproc", calibration.pipeline_postproc, "whether its postproc ran ahead"},
      {"measured_step_us", calibration.measured_step_us, "a step in the profile"},
      {"simulated_step_us", calibration.simulated_step_us, "a step with the fitted stages"},
      {"error", calibration.error(), "simulated over measured, less 1: the error of a fit"},
      {"step_with_waiting_us", calibration.step_with_waiting_us,
       "without every rank's profile: a step with the collectives at their whole recorded time"},
      {"stages", calibration.stages, "each stage's times in a mean step"},
      {"not_shown", calibration.not_shown, "the stages that keep the cost model's time"},
      {"postproc_ranges", calibration.postproc_ranges, "the ranges that became the postproc"}};
}

}  // namespace embsim
