#include "sim/profile/profile.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/threads.h"
#include "sim/events/task_graph.h"

namespace embsim {
namespace {

using Id = TaskGraph::Id;
using Work = Recording::Work;

/// From the end of what the host awaits until its call returns.
constexpr double kWakeUs = 4;

/// Hosts whose clocks seem further apart than this are taken to be of different runs.
constexpr double kMostSkewUs = 30e6;

void require_one_job(const std::vector<ProfiledRank>& ranks) {
  constexpr const char* kHint = "give one file for each rank of one run";
  const Recording& first = ranks.front().recording;
  for (std::size_t r = 1; r < ranks.size(); ++r) {
    const Recording& own = ranks[r].recording;
    const Recording& before = ranks[r - 1].recording;
    if (!before.rank) throw Error(before.file, "does not say which rank it is", kHint);
    if (own.rank == before.rank)
      throw Error(own.file, fmt::format("is rank {}, and so is {}", *own.rank, before.file), kHint);
    if (own.world_size != first.world_size || own.steps.size() != first.steps.size() ||
        std::abs(own.origin_us - first.origin_us) > kMostSkewUs + first.steps.back().end)
      throw Error(
          own.file,
          fmt::format("has other ranks or steps than {}, or is from another time", first.file),
          kHint);
  }
}

std::vector<int> steps_of_work(const Recording& recording, const Program& program) {
  std::vector<int> steps(recording.work.size());
  int step = -1;
  int item = 0;
  for (const Program::Action& action : program.actions) {
    step += action.starts_step ? 1 : 0;
    for (; item < action.items; ++item) {
      if (const int work = program.items[item].work; work >= 0) steps[work] = step;
    }
  }
  return steps;
}

/// A folder stands for the JSON files in it.
std::vector<std::filesystem::path> files_in(const std::vector<std::filesystem::path>& paths) {
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::path& path : paths) {
    if (std::error_code reported_when_opened;
        !std::filesystem::is_directory(path, reported_when_opened)) {
      files.push_back(path);
      continue;
    }
    std::set<std::filesystem::path> found;
    for (const std::filesystem::path& file : std::filesystem::directory_iterator(path)) {
      const std::string name = file.filename();
      if (!name.starts_with('.') && name.find(".json") != std::string::npos) found.insert(file);
    }
    if (found.empty())
      throw Error(path.string(), "is a folder with no .json file", "name the profiles");
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

/// One rank's tasks.
class RankGraph {
 public:
  RankGraph(TaskGraph& graph, const Profile& profile, int rank, const std::vector<double>& factors,
            const std::vector<Id>& meetings)
      : graph_(graph),
        profile_(profile),
        rank_(rank),
        own_(profile.ranks[rank]),
        factors_(factors),
        meetings_(meetings),
        host_{TaskGraph::kNone, own_.start_us},
        last_of_stream_(own_.program.streams, TaskGraph::kNone) {
    for (const Program::Action& action : own_.program.actions) {
      host_.later += action.host_us;
      if (action.starts_step) step_starts_.push_back(host_);
      while (std::ssize(ends_) < action.items) add(own_.program.items[ends_.size()]);
      if (action.awaits.empty()) continue;
      const Id blocked = graph_.add(kWakeUs);
      graph_.await(blocked, host_);
      for (const int item : action.awaits) graph_.await(blocked, {ends_[item]});
      host_ = {blocked};
    }
  }

  RankTimes times(const TaskGraph::Times& times) const {
    RankTimes result{.host_end = times.at(host_)};
    for (const TaskGraph::Moment& start : step_starts_)
      result.step_starts.push_back(times.at(start));
    result.work.resize(own_.recording.work.size());
    for (std::size_t i = 0; i < ends_.size(); ++i) {
      if (const int work = own_.program.items[i].work; work >= 0)
        result.work[work] = {times.start[starts_[i]], times.end[ends_[i]]};
    }
    return result;
  }

 private:
  void add(const Program::Item& item) {
    const Work* work = item.work < 0 ? nullptr : &own_.recording.work[item.work];
    const double factor = work == nullptr ? 1 : factors_[work->name];
    const int meeting = work == nullptr ? -1 : own_.meetings[item.work];
    const bool meets = meeting >= 0;
    const Id start = graph_.add(meets ? 0 : factor * item.us);
    // Another stream's blocks find room only once all of this kernel's have started.
    if (work != nullptr && work->kind <= Work::Kind::collective)
      graph_.hold(rank_, meets || work->waves <= 1
                             ? 0
                             : factor * item.us * (1 - 1 / std::ceil(work->waves)));
    graph_.await(start, host_);
    const double gap_us = work == nullptr ? 0 : own_.program.dispatch_gap_us;
    Id& last = last_of_stream_[item.stream];
    if (last != TaskGraph::kNone) graph_.await(start, {last, gap_us});
    for (const int other : item.awaits) graph_.await(start, {ends_[other], gap_us});

    last = start;
    if (meets) {
      last = graph_.add(factor * profile_.transfer_us[meeting]);
      graph_.await(meetings_[meeting], {start});
      graph_.await(last, {meetings_[meeting]});
    }
    starts_.push_back(start);
    ends_.push_back(last);
  }

  TaskGraph& graph_;
  const Profile& profile_;
  int rank_;
  const ProfiledRank& own_;
  const std::vector<double>& factors_;
  const std::vector<Id>& meetings_;  ///< By collective, the task that awaits all its ranks.
  TaskGraph::Moment host_;
  std::vector<Id> last_of_stream_;
  std::vector<Id> starts_, ends_;  ///< By item.
  std::vector<TaskGraph::Moment> step_starts_;
};

}  // namespace

double RankTimes::end() const {
  double last = host_end;
  for (const auto& span : work) last = std::max(last, span.second);
  return last;
}

RankTimes ProfiledRank::recorded() const {
  RankTimes times{.host_end = start_us + recording.steps.back().end};
  for (const Recording::Step& step : recording.steps)
    times.step_starts.push_back(start_us + step.start);
  for (const Work& work : recording.work)
    times.work.emplace_back(start_us + work.start, start_us + work.end());
  return times;
}

Profile read_profile(const std::vector<std::filesystem::path>& paths, int threads) {
  const std::vector<std::filesystem::path> files = files_in(paths);
  Profile profile{std::vector<ProfiledRank>(files.size())};
  run_tasks(std::ssize(files), thread_count(threads), [&](std::int64_t f) {
    ProfiledRank& rank = profile.ranks[f];
    rank.recording = read_recording(files[f]);
    rank.program = infer_program(rank.recording);
    rank.steps = steps_of_work(rank.recording, rank.program);
  });
  std::ranges::stable_sort(
      profile.ranks, {}, [](const ProfiledRank& rank) { return rank.recording.rank.value_or(-1); });
  require_one_job(profile.ranks);
  const double origin_us = profile.ranks.front().recording.origin_us;
  for (ProfiledRank& rank : profile.ranks) rank.start_us = rank.recording.origin_us - origin_us;
  match_collectives(profile);
  const double earliest =
      std::ranges::min_element(profile.ranks, {}, &ProfiledRank::start_us)->start_us;
  for (ProfiledRank& rank : profile.ranks) rank.start_us -= earliest;
  return profile;
}

std::vector<RankTimes> replay_profile(const Profile& profile,
                                      const std::vector<std::vector<double>>& factors) {
  TaskGraph graph;
  std::vector<Id> meetings;
  while (meetings.size() < profile.transfer_us.size()) meetings.push_back(graph.add(0));
  std::vector<RankGraph> ranks;
  for (int r = 0; r < std::ssize(profile.ranks); ++r)
    ranks.emplace_back(graph, profile, r, factors[r], meetings);
  const TaskGraph::Times times = graph.run();
  std::vector<RankTimes> result;
  for (const RankGraph& rank : ranks) result.push_back(rank.times(times));
  return result;
}

}  // namespace embsim
