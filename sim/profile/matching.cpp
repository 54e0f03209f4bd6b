#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "sim/profile/profile.h"

// The ranks of a process group launch its collectives in one order. So a collective is known by its
// group and its sequence number; or, where the profile has none, by its step and its place in that.
// It ends at about the same moment on all its ranks, which shows how far apart their clocks are.

namespace embsim {
namespace {

using Work = Recording::Work;

struct Member {
  int rank;
  int work;
};
using Meeting = std::vector<Member>;
/// By rank, its work in the order of the launches.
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
      const int step = ranks[r].steps[item.work];
      ProcessGroup& group = groups[recording.process_groups[work.process_group]];
      group.ranks.insert(r);
      (work.sequence ? group.by_sequence[*work.sequence] : group.by_step[step])[r].push_back(
          item.work);
    }
  }
  return groups;
}

/// Which part of some launches the profile may have cut off, on some ranks and not on others.
enum class Cut : std::uint8_t { nothing, start, end };

class Matcher {
 public:
  explicit Matcher(Profile& profile) : profile_(profile) {}

  void match(const Launches& launches, std::size_t members, Cut cut) {
    std::set<std::size_t> counts;
    for (const auto& [rank, work] : launches) counts.insert(work.size());
    if (launches.size() < members) counts.insert(0);
    const std::size_t common = cut == Cut::nothing && counts.size() > 1 ? 0 : *counts.begin();
    if (cut == Cut::nothing)
      profile_.unmatched += static_cast<std::int64_t>(*counts.rbegin() - common);
    for (std::size_t c = 0; c < common; ++c) {
      Meeting meeting;
      for (const auto& [rank, work] : launches)
        meeting.push_back({rank, work[c + (cut == Cut::start ? work.size() - common : 0)]});
      add(meeting);
    }
  }

  /// Moves each rank by the median of how much later its collectives end than those of ranks that
  /// are already placed. A move within the scatter of those ends would be noise.
  void align_clocks() {
    const auto count = static_cast<int>(profile_.ranks.size());
    std::vector<bool> is_placed(count);
    for (int placed = 0; placed < count; ++placed) {
      int rank = 0;
      while (rank < count && (is_placed[rank] || lags_of(rank, is_placed).empty())) ++rank;
      if (rank == count)
        rank = static_cast<int>(std::find(is_placed.begin(), is_placed.end(), false) -
                                is_placed.begin());
      std::vector<double> lags = lags_of(rank, is_placed);
      is_placed[rank] = true;
      if (lags.empty()) continue;
      const double lag = median_of(lags);
      for (double& other : lags) other = std::abs(other - lag);
      if (std::abs(lag) > 3 * median_of(lags)) profile_.ranks[rank].start_us -= lag;
    }
  }

 private:
  static double median_of(std::vector<double>& values) {
    const auto middle = values.begin() + std::ssize(values) / 2;
    std::ranges::nth_element(values, middle);
    return *middle;
  }

  const Work& work_of(const Member& member) const {
    return profile_.ranks[member.rank].recording.work[member.work];
  }
  double end_of(const Member& member) const {
    return profile_.ranks[member.rank].start_us + work_of(member).end();
  }

  void add(const Meeting& meeting) {
    std::set<std::string_view> names;
    double least = work_of(meeting.front()).duration;
    for (const Member& member : meeting) {
      names.insert(profile_.ranks[member.rank].recording.names[work_of(member).name]);
      least = std::min(least, work_of(member).duration);
    }
    if (names.size() > 1) {
      ++profile_.unmatched;
      return;
    }
    for (const Member& member : meeting)
      profile_.ranks[member.rank].meetings[member.work] = static_cast<int>(meetings_.size());
    meetings_.push_back(meeting);
    profile_.transfer_us.push_back(least);
  }

  std::vector<double> lags_of(int rank, const std::vector<bool>& is_placed) const {
    std::vector<double> lags;
    const std::vector<int>& numbers = profile_.ranks[rank].meetings;
    for (int work = 0; work < std::ssize(numbers); ++work) {
      if (numbers[work] < 0) continue;
      const Meeting& meeting = meetings_[numbers[work]];
      const auto other = std::ranges::find_if(
          meeting, [&](const Member& member) { return is_placed[member.rank]; });
      if (other != meeting.end()) lags.push_back(end_of({rank, work}) - end_of(*other));
    }
    return lags;
  }

  Profile& profile_;
  std::vector<Meeting> meetings_;
};

}  // namespace

void match_collectives(Profile& profile) {
  for (ProfiledRank& rank : profile.ranks) rank.meetings.assign(rank.recording.work.size(), -1);
  Matcher matcher(profile);
  for (const auto& [name, group] : process_groups_of(profile.ranks)) {
    if (group.ranks.size() < 2) continue;
    for (const auto& [sequence, launches] : group.by_sequence)
      matcher.match(launches, group.ranks.size(), Cut::end);
    for (const auto& [step, launches] : group.by_step) {
      const bool is_last = step > 0 && step == group.by_step.rbegin()->first;
      matcher.match(launches, group.ranks.size(),
                    step < 0  ? Cut::start
                    : is_last ? Cut::end
                              : Cut::nothing);
    }
  }
  matcher.align_clocks();
}

}  // namespace embsim
