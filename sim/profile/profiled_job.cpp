#include "sim/profile/profiled_job.h"

#include <cmath>
#include <limits>
#include <set>

#include "core/base/ratio.h"
#include "sim/profile/postproc_range.h"

namespace embsim {
namespace {

using enum Role;

double steady_step_us(const ProfiledRank& rank) {
  double start = 0;
  for (const Program::Item& item : rank.program.items) {
    if (item.call == Program::kNoCall && item.work >= 0)
      start = std::max(start, rank.recording.work[item.work].end());
  }
  const double end = rank.recorded().end() - rank.start_us;
  return (end - (start < end ? start : 0)) / static_cast<double>(rank.recording.steps.size());
}

MeasuredStages joined_stages(const std::vector<MeasuredStages>& ranks) {
  const auto total = [](const MeasuredStages& own, double MeasuredStage::*time, auto counts) {
    double us = 0;
    for (const auto& [role, stage] : own) us += counts(role) ? stage.*time : 0;
    return us;
  };
  MeasuredStages slowest = std::ranges::max(ranks, {}, [&](const MeasuredStages& own) {
    return total(own, &MeasuredStage::gpu_us, is_dense);
  });
  MeasuredStages busiest = std::ranges::max(ranks, {}, [&](const MeasuredStages& own) {
    return total(own, &MeasuredStage::host_us, [](Role /*any*/) { return true; });
  });
  MeasuredStages stages;
  const auto count = static_cast<double>(ranks.size());
  for (const MeasuredStages& rank : ranks) {
    for (const auto& [role, own] : rank) {
      MeasuredStage& stage = stages[role];
      stage.host_us = busiest[role].host_us;
      stage.blocked_us = busiest[role].blocked_us;
      stage.waiting_us += own.waiting_us / count;
      stage.gpu_us =
          depends_on_plan(role) ? stage.gpu_us + own.gpu_us / count : slowest[role].gpu_us;
      stage.off_compute_lead_us += own.off_compute_lead_us / count;
    }
  }
  return stages;
}

/// Whether most of the stages' work is on other streams than the dense model's.
bool run_ahead(const MeasuredStages& stages, std::initializer_list<Role> roles) {
  double balance = 0;
  for (const Role role : roles) {
    if (const auto own = stages.find(role); own != stages.end())
      balance += own->second.off_compute_lead_us;
  }
  return balance > 0;
}

/// TorchRec's pipelines differ in the ranges that they record, and in the streams that they use.
std::string schedule_of(const Recording& recording, const MeasuredStages& stages) {
  const auto records = [&](std::string_view start) {
    return std::ranges::any_of(recording.range_names,
                               [&](const std::string& name) { return name.starts_with(start); });
  };
  const bool prefetches = records("## sharded_module_prefetch") ||
                          records("## _prefetch_embeddings") ||
                          (run_ahead(stages, {prefetch}) && !run_ahead(stages, {lookup}));
  if (records("## emb_backward")) return "semi-sync";
  if (records("## Pipeline Stage")) return prefetches ? "staged-prefetch" : "staged";
  if (prefetches) return "prefetch";
  if (records("## start_embedding_lookup") || run_ahead(stages, {lookup})) return "fused";
  const bool distributes_ahead = records("## start_sparse_data_dist") ||
                                 records("## sparse_data_dist") ||
                                 run_ahead(stages, {route, regroup});
  return distributes_ahead ? "sparse-dist" : "base";
}

/// Whether the host runs the postproc within the range of forward.
bool has_postproc_in_forward(const Recording& recording, const Attribution& attribution) {
  const auto span =
      std::ranges::find(attribution.host, postproc, [](const auto& own) { return own.site.stage; });
  if (span == attribution.host.end()) return false;
  for (int range = span->site.range; range != Attribution::kNoRange;
       range = attribution.parents[range]) {
    if (stage_of_range(recording.range_names[recording.ranges[range].name]) == forward) return true;
  }
  return false;
}

/// Whether nearly all of the all-reduce's time comes after the dense model's backward has ended.
bool reduces_after_backward(const ProfiledRank& rank, const Attribution& attribution) {
  std::map<int, double> backward_ends;
  std::vector<std::pair<int, const Recording::Work*>> reductions;
  for (std::size_t i = 0; i < attribution.items.size(); ++i) {
    const Program::Item& item = rank.program.items[i];
    if (item.call == Program::kNoCall || item.work < 0) continue;
    const Recording::Work& work = rank.recording.work[item.work];
    const int step = rank.program.steps[item.work];
    const Role stage = attribution.items[i].stage;
    if (stage == backward) backward_ends[step] = std::max(backward_ends[step], work.end());
    if (stage == all_reduce && work.kind == Recording::Work::Kind::collective)
      reductions.emplace_back(step, &work);
  }
  double all_us = 0;
  double after_us = 0;
  for (const auto& [step, work] : reductions) {
    all_us += work->duration;
    after_us += std::clamp(work->end() - backward_ends[step], 0.0, work->duration);
  }
  return after_us > 0.9 * all_us;
}

/// The rank's steps over those in which the dense optimizer runs, or 1 if it never does.
double steps_per_optimizer(const ProfiledRank& rank, const Attribution& attribution) {
  std::set<int> steps;
  for (std::size_t i = 0; i < attribution.items.size(); ++i) {
    const Program::Item& item = rank.program.items[i];
    if (item.call != Program::kNoCall && item.work >= 0 && attribution.items[i].stage == optimizer)
      steps.insert(rank.program.steps[item.work]);
  }
  return steps.empty() ? 1 : ratio(std::ssize(rank.recording.steps), std::ssize(steps));
}

}  // namespace

ProfiledJob profiled_job(Profile profile, const std::string& postproc_range) {
  ProfiledJob job{std::move(profile), std::numeric_limits<double>::max()};
  const std::vector<ProfiledRank>& ranks = job.profile.ranks;
  std::vector<Attribution> attributions;
  for (const ProfiledRank& rank : ranks) attributions.push_back(attribute(rank));
  if (!postproc_range.empty())
    job.postproc_ranges = move_to_postproc(postproc_range, job.profile, attributions);

  std::vector<MeasuredStages> stages;
  for (std::size_t r = 0; r < ranks.size(); ++r) {
    stages.push_back(measure_stages(job.profile, ranks[r], attributions[r]));
    job.step_us = std::min(job.step_us, steady_step_us(ranks[r]));
  }
  job.stages = joined_stages(stages);
  job.schedule = schedule_of(ranks.front().recording, job.stages);
  if (const double period = steps_per_optimizer(ranks.front(), attributions.front()); period >= 2) {
    job.accumulate = static_cast<int>(std::lround(period));
    for (auto& [role, stage] : job.stages) {
      if (role != zero_grad && role != all_reduce && role != optimizer) continue;
      for (double* us : {&stage.gpu_us, &stage.waiting_us, &stage.host_us}) *us *= period;
    }
  }
  job.overlaps_all_reduce = !reduces_after_backward(ranks.front(), attributions.front());

  if (job.stages.contains(postproc)) {
    job.pipeline_postproc = job.shows(postproc) ? run_ahead(job.stages, {postproc})
                                                : !has_postproc_in_forward(ranks.front().recording,
                                                                           attributions.front());
    job.postproc_feeds_lookups = job.pipeline_postproc || !run_ahead(job.stages, {route, regroup});
  }
  return job;
}

}  // namespace embsim
