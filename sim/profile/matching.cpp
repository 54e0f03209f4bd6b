#include <cmath>
#include <set>

#include "sim/profile/profile.h"

// The ranks of a process group launch its collectives in one order. So a collective is known by its
// group and its sequence number; or, where the profile has none, by its step and its place in that.
// It ends at about the same point on all its ranks, which shows how far apart their clocks are.

namespace embsim {
namespace {

using Work = Recording::Work;

/// By rank, the work of some collectives in the order of their launches.
using Launches = std::map<int, std::vector<int>>;

struct ProcessGroup {
  std::set<int> ranks;
  std::map<std::int64_t, Launches> by_sequence;
  std::map<int, Launches> by_step;
};

std::map<std::string, ProcessGroup> process_groups_of(const std::vector<ProfiledRank>& ranks) {
  std::map<std::string, ProcessGroup> groups;
  for (int r = 0; r < std::ssize(ranks); ++r) {
    const Recording& recording = ranks[r].recording;
    for (const Program::Item& item : ranks[r].program.items) {
      if (item.work < 0 || recording.work[item.work].kind != Work::Kind::collective) continue;
      const Work& work = recording.work[item.work];
      const int step = ranks[r].program.steps[item.work];
      ProcessGroup& group = groups[work.process_group];
      group.ranks.insert(r);
      (work.sequence ? group.by_sequence[*work.sequence] : group.by_step[step])[r].push_back(
          item.work);
    }
  }
  return groups;
}

/// Which part of some launches the profile may have cut off, on some ranks and not on others.
enum class Cut : std::uint8_t { nothing, start, end };

/// Adds a meeting, unless its ranks ran different kernels.
void add_meeting(const std::map<int, int>& work_by_rank, Profile& profile) {
  std::set<std::string_view> names;
  std::set<double> durations;
  for (const auto& [rank, work] : work_by_rank) {
    const Recording& recording = profile.ranks[rank].recording;
    names.insert(recording.names[recording.work[work].name]);
    durations.insert(recording.work[work].duration);
  }
  if (names.size() > 1) {
    ++profile.unmatched;
    return;
  }
  for (const auto& [rank, work] : work_by_rank)
    profile.ranks[rank].meetings[work] = static_cast<int>(profile.meetings.size());
  profile.meetings.push_back({work_by_rank, *durations.begin()});
}

/// Pairs off the launches of a group that has so many `members`.
void match(const Launches& launches, std::size_t members, Cut cut, Profile& profile) {
  std::set<std::size_t> counts;
  for (const auto& [rank, work] : launches) counts.insert(work.size());
  if (launches.size() < members) counts.insert(0);
  const std::size_t common = cut == Cut::nothing && counts.size() > 1 ? 0 : *counts.begin();
  if (cut == Cut::nothing)
    profile.unmatched += static_cast<std::int64_t>(*counts.rbegin() - common);
  for (std::size_t c = 0; c < common; ++c) {
    std::map<int, int> work_by_rank;
    for (const auto& [rank, work] : launches)
      work_by_rank[rank] = work[c + (cut == Cut::start ? work.size() - common : 0)];
    add_meeting(work_by_rank, profile);
  }
}

/// How much later each of a rank's collectives ends than on a rank that is no longer `unaligned`.
std::vector<double> lags_of(const Profile& profile, int rank, const std::set<int>& unaligned) {
  const auto end_of = [&](int of, int work) {
    return profile.ranks[of].start_us + profile.ranks[of].recording.work[work].end();
  };
  const auto is_aligned = [&](const auto& member) { return !unaligned.contains(member.first); };
  std::vector<double> lags;
  for (const int number : profile.ranks[rank].meetings) {
    if (number < 0) continue;
    const std::map<int, int>& members = profile.meetings[number].work_by_rank;
    if (const auto other = std::ranges::find_if(members, is_aligned); other != members.end())
      lags.push_back(end_of(rank, members.at(rank)) - end_of(other->first, other->second));
  }
  return lags;
}

/// Moves each rank in turn by the median of its lags. A move within their scatter would be noise.
void align_clocks(Profile& profile) {
  std::set<int> unaligned;
  for (int rank = 0; rank < std::ssize(profile.ranks); ++rank) unaligned.insert(rank);
  const auto has_lags = [&](int rank) { return !lags_of(profile, rank, unaligned).empty(); };
  while (!unaligned.empty()) {
    const auto next = std::ranges::find_if(unaligned, has_lags);
    const int rank = next == unaligned.end() ? *unaligned.begin() : *next;
    std::vector<double> lags = lags_of(profile, rank, unaligned);
    unaligned.erase(rank);
    if (lags.empty()) continue;
    const double lag = median_of(lags);
    for (double& other : lags) other = std::abs(other - lag);
    if (std::abs(lag) > 3 * median_of(lags)) profile.ranks[rank].start_us -= lag;
  }
}

}  // namespace

void match_collectives(Profile& profile) {
  for (ProfiledRank& rank : profile.ranks) rank.meetings.assign(rank.recording.work.size(), -1);
  for (const auto& [name, group] : process_groups_of(profile.ranks)) {
    if (group.ranks.size() < 2) continue;
    for (const auto& [sequence, launches] : group.by_sequence)
      match(launches, group.ranks.size(), Cut::end, profile);
    for (const auto& [step, launches] : group.by_step) {
      const bool is_last = step > 0 && step == group.by_step.rbegin()->first;
      const Cut cut = step < 0 ? Cut::start : is_last ? Cut::end : Cut::nothing;
      match(launches, group.ranks.size(), cut, profile);
    }
  }
  align_clocks(profile);
}

}  // namespace embsim
