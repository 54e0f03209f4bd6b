#include "embsim/profile.h"

#include <algorithm>
#include <cmath>
#include <regex>

#include "core/base/fields.h"
#include "core/base/text.h"
#include "embsim/error.h"
#include "experiments/profile/parts.h"
#include "sim/events/overlap.h"
#include "sim/profile/stage_names.h"

namespace embsim {
namespace {

using Work = Recording::Work;
using Factors = std::vector<std::vector<double>>;

constexpr double kTrustedError = 0.05;

void apply(ProfileResult::Scaled& scale, const Profile& profile, Factors& factors) {
  const std::string place = "`scale` " + in_quotes(scale.pattern);
  if (!(scale.factor >= 0 && scale.factor <= 1e6))
    throw Error(place, fmt::format("has the factor {}", scale.factor),
                "give one from 0 to a million");
  std::regex pattern;
  try {
    pattern = scale.pattern;
  } catch (const std::regex_error& error) {
    throw Error(place, fmt::format("is not a regular expression: {}", error.what()),
                "for all kernels, write .*");
  }
  for (std::size_t r = 0; r < profile.ranks.size(); ++r) {
    const Recording& recording = profile.ranks[r].recording;
    std::vector<bool> matches;
    for (const std::string& name : recording.names) {
      matches.push_back(std::regex_search(searched_part(name), pattern));
      if (matches.back()) factors[r][matches.size() - 1] *= scale.factor;
    }
    scale.kernels +=
        std::ranges::count_if(recording.work, [&](const Work& work) { return matches[work.name]; });
  }
  if (scale.kernels == 0)
    throw Error(place, "matches no kernel", "leave it out to see their names; case matters");
}

/// Work from before the profile counts as the first step's.
int step_of(const ProfiledRank& rank, std::size_t work) {
  return std::max(rank.program.steps[work], 0);
}

/// One rank's times as they were recorded, and as they are replayed without the scales and with
/// them.
struct RankRuns {
  const ProfiledRank& rank;
  RankTimes recorded, unscaled, scaled;
};

/// How much of the collectives' time other kernels cover, in one of the three runs.
Overlap overlap_of(std::span<const RankRuns> ranks, RankTimes RankRuns::*run) {
  Overlap overlap;
  for (const RankRuns& own : ranks) {
    Overlap::Intervals collectives;
    Overlap::Intervals kernels;
    for (auto span = (own.*run).work.begin(); const Work& work : own.rank.recording.work) {
      if (work.kind == Work::Kind::collective) collectives.push_back(*span);
      if (work.kind == Work::Kind::kernel) kernels.push_back(*span);
      ++span;
    }
    overlap.add(collectives, kernels);
  }
  return overlap;
}

/// The figures of some ranks together.
ProfileFigures figures_of(const Profile& profile, std::span<const RankRuns> ranks) {
  const auto steps = static_cast<double>(profile.ranks.front().recording.steps.size());
  const auto step_us = [&](RankTimes RankRuns::*run) {
    double start = std::numeric_limits<double>::max();
    double end = 0;
    for (const RankRuns& own : ranks) {
      start = std::min(start, own.rank.start_us);
      end = std::max(end, (own.*run).end());
    }
    return (end - start) / steps;
  };
  ProfileFigures figures{step_us(&RankRuns::recorded), step_us(&RankRuns::scaled),
                         step_us(&RankRuns::unscaled)};
  if (const Overlap measured = overlap_of(ranks, &RankRuns::recorded); measured.has_transfers()) {
    figures.measured_overlap = measured.hidden_ratio();
    figures.replayed_overlap = overlap_of(ranks, &RankRuns::scaled).hidden_ratio();
  }

  std::vector<double> start_errors;
  double collective_us = 0;
  double transfer_us = 0;
  for (const auto& [rank, recorded, unscaled, scaled] : ranks) {
    for (std::size_t w = 0; w < rank.recording.work.size(); ++w) {
      const Work& work = rank.recording.work[w];
      if (work.kind > Work::Kind::collective) continue;
      const auto within_step = [w, step = step_of(rank, w)](const RankTimes& times) {
        return times.work[w].first - times.step_starts[step];
      };
      start_errors.push_back(std::abs(within_step(unscaled) - within_step(recorded)));
      if (work.kind != Work::Kind::collective) continue;
      collective_us += work.duration;
      transfer_us +=
          rank.meetings[w] < 0 ? work.duration : profile.meetings[rank.meetings[w]].transfer_us;
    }
  }
  if (!start_errors.empty())
    figures.start_error = median_of(start_errors) / figures.measured_step_us;
  figures.collective_us = collective_us / steps / std::ssize(ranks);
  if (profile.meetings.empty()) return figures;
  figures.transfer_us = transfer_us / steps / std::ssize(ranks);
  figures.waiting_us = figures.collective_us - *figures.transfer_us;
  return figures;
}

Timeline timeline_of(const ProfiledRank& rank, const RankTimes& times, const char* kind) {
  constexpr std::size_t kShownLength = 200;
  const Recording& recording = rank.recording;
  Timeline timeline{fmt::format("rank {}, {}", recording.rank.value_or(0), kind)};
  for (std::size_t w = 0; w < rank.recording.work.size(); ++w) {
    const Work& work = recording.work[w];
    timeline.spans.push_back({recording.names[work.name].substr(0, kShownLength),
                              fmt::format("stream {}", work.stream), step_of(rank, w),
                              times.work[w].first, times.work[w].second});
  }
  return timeline;
}

/// Says what the profile lacks. Throws if there are scales, but the replay cannot be trusted.
void add_remarks(const Profile& profile, ProfileResult& result) {
  const ProfiledRank& first = profile.ranks.front();
  const auto given = std::ssize(profile.ranks);
  for (const ProfiledRank& rank : profile.ranks) {
    for (const std::string& sign : rank.program.missing)
      result.incomplete.push_back(fmt::format("{}: {}", rank.recording.file, sign));
  }
  if (!first.recording.marks_steps)
    result.notes.emplace_back("it marks no steps, so all of it counts as one");
  if (std::ranges::none_of(first.recording.work, &Work::waves))
    result.notes.emplace_back(
        "it lacks the GPU's properties or the kernels' grids, so no kernel holds up another "
        "stream");
  const double error = result.unscaled_step_us / result.measured_step_us - 1;
  if (std::abs(error) > kTrustedError) {
    if (!result.scales.empty())
      throw Error(
          "scale",
          fmt::format("cannot be trusted here: even without it, the replay is {:+.1f}% off "
                      "the measured step",
                      100 * error),
          "leave it out to see what the profile lacks; give every rank's file, with whole steps");
    result.notes.emplace_back("the replay is over 5% off the measured step, so `scale` is refused");
  }
  if (result.collective_us == 0) return;
  if (given > 1 && (profile.unmatched > 0 || profile.meetings.empty())) {
    result.incomplete.emplace_back(
        "some collectives have no match on the other ranks, so they keep their recorded time");
  } else if (!profile.has_all_ranks()) {
    result.notes.push_back(
        fmt::format("with {} given, the collectives' times include waiting for the others: a scale "
                    "of them overstates the change",
                    pluralize(given, "rank")));
  }
}

}  // namespace

ProfileResult profile(const std::vector<std::filesystem::path>& files,
                      const ProfileOptions& options) {
  if (files.empty())
    throw Error("profile", "needs a file",
                "give one rank's trace from torch.profiler, or all of them");
  const Profile profile = read_profile(files, options.threads);
  ProfileResult result;
  Factors factors;
  for (const ProfiledRank& rank : profile.ranks)
    factors.emplace_back(rank.recording.names.size(), 1);
  const std::vector<RankTimes> unscaled = replay_profile(profile, factors);
  for (const ProfileOptions::Scale& scale : options.scales)
    apply(result.scales.emplace_back(ProfileResult::Scaled{scale}), profile, factors);
  const std::vector<RankTimes> scaled =
      options.scales.empty() ? unscaled : replay_profile(profile, factors);

  std::vector<RankRuns> runs;
  for (std::size_t r = 0; r < profile.ranks.size(); ++r) {
    const ProfiledRank& rank = profile.ranks[r];
    runs.push_back({rank, rank.recorded(), unscaled[r], scaled[r]});
    result.ranks.push_back({figures_of(profile, {&runs[r], 1}), rank.recording.file,
                            rank.recording.rank, rank.program.dispatch_gap_us});
    result.timelines.push_back(timeline_of(rank, runs[r].recorded, "recorded"));
    result.timelines.push_back(timeline_of(rank, scaled[r], "replayed"));
  }
  static_cast<ProfileFigures&>(result) = figures_of(profile, runs);
  result.steps = std::ssize(profile.ranks.front().recording.steps);
  list_parts(profile, unscaled, result);
  add_remarks(profile, result);
  return result;
}

Fields fields_of(ProfileOptions& options) {
  const auto set_scales = [&](const Value& given) {
    for (const auto& [pattern, factor] : given.entries(/*whole=*/true))
      options.scales.push_back({pattern, factor.as<double>()});
  };
  return {Field::through("scale", std::map<std::string, double>(), set_scales,
                         "multiply the time of the kernels whose names match; it may be repeated")
              .called("REGEX=FACTOR")};
}

Fields fields_of(const ProfileFigures& figures) {
  return {
      {"measured_step_us", figures.measured_step_us, "a step as it was recorded"},
      {"replayed_step_us", figures.replayed_step_us, "a step as it is replayed, with the scales"},
      {"unscaled_step_us", figures.unscaled_step_us,
       "a step as it is replayed, without the scales"},
      {"measured_overlap", figures.measured_overlap,
       "the share of NCCL's time in which another kernel ran"},
      {"replayed_overlap", figures.replayed_overlap, "that share in the replay"},
      {"start_error", figures.start_error,
       "the median error of a kernel's start, as a share of a step"},
      {"collective_us", figures.collective_us, "a step's time in collectives"},
      {"transfer_us", figures.transfer_us, "the part of it in which all ranks had arrived"},
      {"waiting_us", figures.waiting_us, "the part of it spent waiting for other ranks"}};
}

Fields fields_of(const ProfilePart& part) {
  return {{"name", part.name, "its whole name"},
          {"stage", part.stage, "the stage that has most of its time"},
          {"critical_us", part.critical_us, "its time in a step on the critical path"},
          {"gpu_us", part.gpu_us, "its time in a step on the GPU"},
          {"host_us", part.host_us, "the host's own time in it"},
          {"blocked_us", part.blocked_us, "the host's time in it waiting for the GPU"},
          {"calls", part.calls, "how often it runs in a step; of a stage, its kernels and copies"}};
}

Fields fields_of(const ProfileResult& result) {
  const auto of_scale = [](const ProfileResult::Scaled& scale, std::size_t /*number*/) -> Fields {
    return {{"pattern", scale.pattern, "the regular expression"},
            {"factor", scale.factor, "what it multiplies times by"},
            {"kernels", scale.kernels, "the kernels that match, on all ranks"}};
  };
  const auto of_rank = [](const RankProfile& rank, std::size_t /*number*/) {
    return Fields{{"rank", rank.rank, "its number, if the file gives one"},
                  {"file", rank.file, "its profile"},
                  {"dispatch_gap_us", rank.dispatch_gap_us,
                   "the usual pause between kernels that are queued"}} +
           fields_of(rank);
  };
  return fields_of(static_cast<const ProfileFigures&>(result)) +
         Fields{{"steps", result.steps, "the steps in the profiles"},
                {"complete", result.incomplete.empty(), "whether no event seems to be missing"},
                {"incomplete", result.incomplete, "the signs that events are missing"},
                notes_field(result.notes),
                Field::each("scales", result.scales, of_scale, "what each scale matched"),
                {"stages", result.stages, "the time by stage; `other` holds what belongs to none"},
                {"kernels", result.kernels, "every kernel and copy, the most critical first"},
                {"ranges", result.ranges, "every annotated range, the most critical first"},
                Field::each("ranks", result.ranks, of_rank, "the figures of each rank")};
}

}  // namespace embsim
