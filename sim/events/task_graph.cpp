#include "sim/events/task_graph.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <span>
#include <stdexcept>

#include "core/base/interruption.h"
#include "embsim/error.h"

namespace embsim {

constexpr std::size_t kTasksBetweenInterruptions = 1 << 14;

class TaskGraph::Run {
 public:
  explicit Run(const TaskGraph& graph)
      : graph_(graph),
        times_{std::vector<double>(size()), std::vector<double>(size()),
               std::vector(size(), kNone)},
        states_(size()),
        first_follower_(size() + 2),
        followers_(graph.edges_.size()),
        resources_(graph.resources_) {
    for (const Edge& edge : graph.edges_) ++first_follower_[edge.from + 2];
    std::partial_sum(first_follower_.begin(), first_follower_.end(), first_follower_.begin());
    for (const Edge& edge : graph.edges_) {
      followers_[first_follower_[edge.from + 1]++] = edge;
      ++states_[edge.to].awaited;
    }
  }

  Times to_the_end() && {
    for (Id task = 0; task < static_cast<Id>(size()); ++task) {
      if (states_[task].awaited == 0) due_.push_back(task);
    }
    release_followers(kNone);
    for (std::size_t turn = 0; !due_.empty() || !events_.empty(); ++turn) {
      if (turn % kTasksBetweenInterruptions == 0) interruption_point();
      if (due_.empty()) {
        const auto [time, task] = events_.top();
        events_.pop();
        // A task whose pace has changed leaves an event behind.
        if (states_[task].phase == Phase::done ||
            (states_[task].phase == Phase::running && times_.end[task] != time))
          continue;
        now_ = time;
        advance(task);
      } else {
        const Id task = due_.back();
        due_.pop_back();
        advance(task);
      }
    }
    if (done_ < size()) throw std::logic_error("simulated tasks await each other");
    return std::move(times_);
  }

 private:
  enum class Phase : std::uint8_t { waiting, queued, running, done };

  struct State {
    std::int32_t awaited : 24 = 0;
    Phase phase : 8 = Phase::waiting;
    float slowdown = 1;
  };

  struct Resource {
    std::vector<std::pair<Id, float>> users;
    float demand = 0;
    double held_until = 0;
    Id holder = kNone;
  };

  std::size_t size() const { return graph_.tasks_.size(); }

  std::span<const Claim> claims_of(Id task) const {
    const std::size_t end =
        task + 1U == size() ? graph_.claims_.size() : graph_.tasks_[task + 1].first_claim;
    return {graph_.claims_.data() + graph_.tasks_[task].first_claim, graph_.claims_.data() + end};
  }

  void wake(Id task, double time) {
    if (time > now_) {
      events_.emplace(time, task);
    } else {
      due_.push_back(task);
    }
  }

  void advance(Id task) {
    const Phase phase = states_[task].phase;
    if (phase == Phase::running) return finish(task);
    if (phase == Phase::waiting && queue_up(task) > now_) return wake(task, times_.start[task]);
    states_[task].phase = Phase::running;
    times_.end[task] = now_ + graph_.tasks_[task].duration;
    if (times_.end[task] == now_) return finish(task);
    __builtin_prefetch(followers_.data() + first_follower_[task]);  // For when it ends.
    share_out(task, /*joins=*/true);
    if (states_[task].slowdown == 1) events_.emplace(times_.end[task], task);
  }

  /// Queues a task for the resources that it holds, and returns the time of its start.
  double queue_up(Id task) {
    states_[task].phase = Phase::queued;
    double& start = times_.start[task];
    for (const Claim& claim : claims_of(task)) {
      if (!claim.holds) continue;
      Resource& resource = resources_[claim.resource];
      if (resource.held_until > start) {
        start = resource.held_until;
        times_.cause[task] = resource.holder;
      }
      resource.held_until = start + claim.amount;
      resource.holder = task;
    }
    return start;
  }

  void finish(Id task) {
    states_[task].phase = Phase::done;
    ++done_;
    share_out(task, /*joins=*/false);
    release_followers(task);
  }

  void release_followers(Id task) {
    for (std::int32_t f = task == kNone ? 0 : first_follower_[task]; f < first_follower_[task + 1];
         ++f) {
      const Edge& edge = followers_[f];
      if (now_ + edge.later >= times_.start[edge.to]) {
        times_.start[edge.to] = now_ + edge.later;
        times_.cause[edge.to] = task;
      }
      if (--states_[edge.to].awaited == 0) wake(edge.to, times_.start[edge.to]);
    }
  }

  /// Shares out the resources of a task anew, as it starts or stops using them.
  void share_out(Id task, bool joins) {
    for (const Claim& claim : claims_of(task)) {
      if (claim.holds) continue;
      Resource& resource = resources_[claim.resource];
      if (joins) {
        resource.users.emplace_back(task, claim.amount);
      } else {
        std::erase_if(resource.users, [&](const auto& user) { return user.first == task; });
      }
      resource.demand = 0;
      for (const auto& user : resource.users) resource.demand += user.second;
    }
    for (const Claim& claim : claims_of(task)) {
      for (const auto& user : resources_[claim.resource].users) set_pace(user.first);
    }
  }

  void set_pace(Id task) {
    float slowdown = 1;
    for (const Claim& claim : claims_of(task))
      slowdown = std::max(slowdown, resources_[claim.resource].demand);
    const float before = std::exchange(states_[task].slowdown, slowdown);
    if (slowdown == before) return;
    times_.end[task] = now_ + (times_.end[task] - now_) * slowdown / before;
    events_.emplace(times_.end[task], task);
  }

  using Event = std::pair<double, Id>;

  const TaskGraph& graph_;
  Times times_;
  std::vector<State> states_;
  /// Edges by the task that they leave. Those from time 0 come first, and task t's end at [t + 1].
  std::vector<std::int32_t> first_follower_;
  std::vector<Edge> followers_;
  std::vector<Resource> resources_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::vector<Id> due_;  ///< The tasks that advance at `now_`.
  double now_ = 0;
  std::size_t done_ = 0;
};

TaskGraph::Id TaskGraph::add(double duration) {
  constexpr std::size_t kMostTasks = 1 << 27;
  if (tasks_.size() == kMostTasks)
    throw Error("simulation", "has over 2^27 tasks", "simulate fewer steps or ranks");
  if (tasks_.size() % kTasksBetweenInterruptions == 0) interruption_point();
  tasks_.push_back({duration, static_cast<std::int32_t>(claims_.size())});
  return static_cast<Id>(tasks_.size() - 1);
}

void TaskGraph::await(Id task, const TimePoint& point) {
  if (point.task != kNone || point.later > 0) edges_.push_back({point.task, task, point.later});
}

void TaskGraph::use(int resource, double share) {
  if (share > 0) claim(resource, /*holds=*/false, share);
}

void TaskGraph::hold(int resource, double time) { claim(resource, /*holds=*/true, time); }

void TaskGraph::claim(int resource, bool holds, double amount) {
  claims_.push_back({resource, holds, static_cast<float>(amount)});
  resources_ = std::max(resources_, resource + 1);
}

void TaskGraph::reserve(std::int64_t tasks) {
  tasks_.reserve(tasks);
  claims_.reserve(2 * tasks);
  edges_.reserve(3 * tasks);
}

TaskGraph::Times TaskGraph::run() const { return Run(*this).to_the_end(); }

}  // namespace embsim
