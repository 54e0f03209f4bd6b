#include "sim/profile/profile.h"

#include <cmath>
#include <set>

#include "core/base/text.h"
#include "core/base/threads.h"
#include "embsim/error.h"
#include "sim/events/task_graph.h"

namespace embsim {
namespace {

using Id = TaskGraph::Id;
using Work = Recording::Work;

/// The time from the end of what the host awaits until its call returns.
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

/// How far a host has come, and by which actions since it last blocked.
struct HostPoint : TaskGraph::TimePoint {
  int first_action = 0, end_action = 0;
};

/// What a task stands for.
struct Origin {
  int rank = 0;
  int item = -1;
  std::optional<HostPoint> host{};  ///< The point of the host's that the task awaits.
};

/// Where one rank's program is in the graph.
struct RankTasks {
  HostPoint host;
  std::vector<TaskGraph::TimePoint> step_starts{};
  std::vector<Id> starts{}, ends{};  ///< The first and the last task of each item.
};

/// Adds a rank's program to a graph whose task m awaits all the ranks of meeting m. `origins` has
/// one entry for each of the graph's tasks.
RankTasks add_tasks(TaskGraph& graph, std::vector<Origin>& origins, const Profile& profile,
                    int rank, const std::vector<double>& factors) {
  const ProfiledRank& own = profile.ranks[rank];
  RankTasks tasks{{{TaskGraph::kNone, own.start_us}}};
  std::map<std::int64_t, Id> last_of_stream;
  const auto add = [&](const Program::Item& item) {
    const Work* work = item.work < 0 ? nullptr : &own.recording.work[item.work];
    const double factor = work == nullptr ? 1 : factors[work->name];
    const Id meeting = work == nullptr ? -1 : own.meetings[item.work];
    const double us = meeting >= 0 ? 0 : factor * item.us;
    const Id start = tasks.starts.emplace_back(graph.add(us));
    const auto number = static_cast<int>(tasks.ends.size());
    origins.push_back({rank, number, tasks.host});
    // Another stream's blocks find room only once all of this kernel's have started.
    if (work != nullptr && work->kind <= Work::Kind::collective)
      graph.hold(rank, work->waves <= 1 ? 0 : us * (1 - 1 / std::ceil(work->waves)));
    graph.await(start, tasks.host);
    const double gap_us = work == nullptr ? 0 : own.program.dispatch_gap_us;
    if (last_of_stream.contains(item.stream))
      graph.await(start, {last_of_stream[item.stream], gap_us});
    for (const int other : item.awaits) graph.await(start, {tasks.ends[other], gap_us});

    Id& last = last_of_stream[item.stream] = start;
    if (meeting >= 0) {
      last = graph.add(factor * profile.meetings[meeting].transfer_us);
      origins.push_back({rank, number});
      graph.await(meeting, {start});
      graph.await(last, {meeting});
    }
    tasks.ends.push_back(last);
  };
  for (const Program::Action& action : own.program.actions) {
    tasks.host.later += action.host_us;
    ++tasks.host.end_action;
    if (action.starts_step) tasks.step_starts.push_back(tasks.host);
    while (std::ssize(tasks.ends) < action.items) add(own.program.items[tasks.ends.size()]);
    if (action.awaits.empty()) continue;
    const Id blocked = graph.add(kWakeUs);
    origins.push_back({rank, -1, tasks.host});
    graph.await(blocked, tasks.host);
    tasks.host = {{blocked}, tasks.host.end_action, tasks.host.end_action};
    for (const int item : action.awaits) graph.await(blocked, {tasks.ends[item]});
  }
  return tasks;
}

RankTimes times_of(const Program& program, const RankTasks& tasks, const TaskGraph::Times& times) {
  RankTimes result{.host_end = times.at(tasks.host)};
  for (const TaskGraph::TimePoint& start : tasks.step_starts)
    result.step_starts.push_back(times.at(start));
  result.work.resize(program.steps.size());
  result.critical_us.resize(program.items.size());
  result.critical_actions.resize(program.actions.size());
  for (std::size_t i = 0; i < tasks.ends.size(); ++i) {
    if (const int work = program.items[i].work; work >= 0)
      result.work[work] = {times.start[tasks.starts[i]], times.end[tasks.ends[i]]};
  }
  return result;
}

/// Walks back from whatever ends last, through what each task awaited last. A kernel that fills the
/// GPU is on the path until the one that it holds up can start.
void mark_critical_path(const std::vector<RankTasks>& tasks, const std::vector<Origin>& origins,
                        const TaskGraph::Times& times, std::vector<RankTimes>& ranks) {
  const auto mark_host = [&](std::int64_t rank, const HostPoint& point) {
    const auto actions = ranks[rank].critical_actions.begin();
    std::fill(actions + point.first_action, actions + point.end_action, true);
  };
  auto task = static_cast<Id>(std::ranges::max_element(times.end) - times.end.begin());
  if (const auto last = std::ranges::max_element(ranks, {}, &RankTimes::host_end);
      last->host_end > times.end[task]) {
    mark_host(last - ranks.begin(), tasks[last - ranks.begin()].host);
    task = tasks[last - ranks.begin()].host.task;
  }
  for (double until = times.at({task}); task != TaskGraph::kNone; task = times.cause[task]) {
    const auto& [rank, item, host] = origins[task];
    const bool follows_host = host && host->task == times.cause[task];
    if (follows_host) mark_host(rank, *host);
    const double cause_ends = std::min(times.at({times.cause[task]}), times.start[task]);
    if (item >= 0)
      ranks[rank].critical_us[item] += until - (follows_host ? times.at(*host) : cause_ends);
    until = cause_ends;
  }
}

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
  for (std::size_t meeting = 0; meeting < profile.meetings.size(); ++meeting) graph.add(0);
  std::vector<Origin> origins(profile.meetings.size());
  std::vector<RankTasks> tasks;
  for (int r = 0; r < std::ssize(profile.ranks); ++r)
    tasks.push_back(add_tasks(graph, origins, profile, r, factors[r]));
  const TaskGraph::Times times = graph.run();
  std::vector<RankTimes> result;
  for (const ProfiledRank& rank : profile.ranks)
    result.push_back(times_of(rank.program, tasks[result.size()], times));
  mark_critical_path(tasks, origins, times, result);
  return result;
}

}  // namespace embsim
