#include "experiments/profile/parts.h"

#include "sim/profile/attribution.h"

namespace embsim {
namespace {

/// The name under which the stages list work that was launched before the first step.
constexpr const char* kEarlierWork = "earlier work";
/// The name under which the kernels list what the profiler lost.
constexpr const char* kGraphGaps = "unrecorded kernels of CUDA graphs";

/// The sums for one name.
struct Tally {
  void add(const ProfilePart& more, const std::string& stage) {
    for (const auto time : {&ProfilePart::calls, &ProfilePart::gpu_us, &ProfilePart::host_us,
                            &ProfilePart::blocked_us, &ProfilePart::critical_us})
      part.*time += more.*time;
    us_by_stage[stage].first += more.host_us;
    us_by_stage[stage].second += more.gpu_us;
  }

  ProfilePart part{};
  /// The host's time and the GPU's. The first says where a range belongs, and the second a kernel.
  std::map<std::string, std::pair<double, double>> us_by_stage{};
};
using Tallies = std::map<std::string, Tally>;

struct Lists {
  Tallies stages{}, kernels{}, ranges{};
};

/// Adds one rank to the lists. Its times count as a share of the mean over all ranks, but those on
/// the critical path count whole, since there is only one path.
class RankTally {
 public:
  RankTally(const ProfiledRank& rank, std::size_t ranks, Lists& lists)
      : rank_(rank),
        attribution_(attribute(rank)),
        lists_(lists),
        per_step_(1 / static_cast<double>(rank.recording.steps.size())),
        share_(per_step_ / static_cast<double>(ranks)) {
    const std::vector<std::string> names = listed_range_names(rank.recording);
    for (const Recording::Range& range : rank.recording.ranges) {
      ranges_.push_back(range.is_annotation ? &lists.ranges[names[range.name]] : nullptr);
      if (range.is_annotation) ranges_.back()->part.calls += share_;
    }
  }

  void add_work(const RankTimes& replayed) {
    for (std::size_t i = 0; i < attribution_.items.size(); ++i) {
      const Program::Item& item = rank_.program.items[i];
      if (item.work < 0 && item.us == 0) continue;
      const Attribution::Site& site = attribution_.items[i];
      const bool is_earlier = item.call == Program::kNoCall;
      const std::string stage = is_earlier ? kEarlierWork : stage_name(site.stage);
      ProfilePart part{.critical_us = per_step_ * replayed.critical_us[i],
                       .gpu_us = share_ * item.us};
      add_to_ranges(part, site);
      part.calls = item.work < 0 ? 0 : share_;
      lists_.stages[stage].add(part, stage);
      const Recording& recording = rank_.recording;
      lists_.kernels[item.work < 0 ? kGraphGaps : recording.names[recording.work[item.work].name]]
          .add(part, stage);
    }
  }

  void add_host(const RankTimes& replayed) {
    std::vector<std::pair<double, double>> critical;
    for (std::size_t a = 0; a < replayed.critical_actions.size(); ++a) {
      const Program::Action& action = rank_.program.actions[a];
      if (replayed.critical_actions[a])
        critical.emplace_back(action.recorded_at - action.host_us, action.recorded_at);
    }
    auto first = critical.begin();
    for (const Attribution::HostSpan& span : attribution_.host) {
      ProfilePart part;
      (span.waits ? part.blocked_us : part.host_us) = share_ * (span.end - span.start);
      while (first != critical.end() && first->second <= span.start) ++first;
      for (auto own = first; own != critical.end() && own->first < span.end; ++own)
        part.critical_us +=
            per_step_ * (std::min(own->second, span.end) - std::max(own->first, span.start));
      const std::string stage = stage_name(span.site.stage);
      lists_.stages[stage].add(part, stage);
      add_to_ranges(part, span.site);
    }
  }

 private:
  /// Adds to every annotation that is open, and to each name once.
  void add_to_ranges(const ProfilePart& part, const Attribution::Site& site) {
    std::vector<Tally*> done{nullptr};
    for (int range = site.range; range != Attribution::kNoRange;
         range = attribution_.parents[range]) {
      if (std::ranges::count(done, ranges_[range]) == 0)
        done.emplace_back(ranges_[range])->add(part, stage_name(site.stage));
    }
  }

  const ProfiledRank& rank_;
  const Attribution attribution_;
  Lists& lists_;
  const double per_step_, share_;
  std::vector<Tally*> ranges_;  ///< By range. An operator's has none.
};

/// The parts with the most time on the critical path first, and then the longest.
std::vector<ProfilePart> parts_of(const Tallies& tallies) {
  std::vector<ProfilePart> parts;
  for (const auto& [name, tally] : tallies) {
    ProfilePart& part = parts.emplace_back(tally.part);
    part.name = name;
    const auto most =
        std::ranges::max_element(tally.us_by_stage, {}, [](const auto& own) { return own.second; });
    part.stage = most == tally.us_by_stage.end() ? stage_name(kOtherStage) : most->first;
  }
  std::ranges::stable_sort(parts, std::greater(), [](const ProfilePart& part) {
    return std::pair(part.critical_us, part.gpu_us + part.host_us);
  });
  return parts;
}

}  // namespace

void list_parts(const Profile& profile, const std::vector<RankTimes>& replayed,
                ProfileResult& result) {
  Lists lists;
  for (std::size_t r = 0; r < profile.ranks.size(); ++r) {
    RankTally tally(profile.ranks[r], profile.ranks.size(), lists);
    tally.add_work(replayed[r]);
    tally.add_host(replayed[r]);
  }
  result.kernels = parts_of(lists.kernels);
  result.ranges = parts_of(lists.ranges);
  result.stages = parts_of(lists.stages);
  std::ranges::stable_sort(result.stages, {}, [](const ProfilePart& part) {
    return std::ranges::find(kNames<Role>, part.name) - kNames<Role>.begin();
  });
}

}  // namespace embsim
