#pragma once

#include <cstdint>
#include <vector>

// The discrete-event simulator, which times both schedules and recorded profiles.

namespace embsim {

/// Tasks that await each other and share resources. A stream or a thread is a chain of tasks.
class TaskGraph {
 public:
  using Id = std::int32_t;
  static constexpr Id kNone = -1;

  /// Some time after a task's end, or after time 0 if that is `kNone`.
  struct TimePoint {
    Id task = kNone;
    double later = 0;
  };

  struct Times {
    double at(const TimePoint& point) const {
      return (point.task == kNone ? 0 : end[point.task]) + point.later;
    }

    std::vector<double> start, end;
    std::vector<Id> cause;  ///< What each task awaited last, or what held its resource.
  };

  /// Adds a task, which takes `duration` when it runs alone.
  Id add(double duration);
  void await(Id task, const TimePoint& point);

  /// The last task needs that share of a resource. While a resource's users ask for s > 1 of it in
  /// all, they run s times slower; a task goes at the pace of its busiest one.
  void use(int resource, double share);
  /// The last task starts only when the resource is not held, in the order of arrival, and then
  /// holds it for `time`.
  void hold(int resource, double time);

  void reserve(std::int64_t tasks);
  /// Simulates all tasks. Their waits must not form a circle.
  Times run() const;

 private:
  class Run;

  struct Task {
    double duration;
    std::int32_t first_claim;
  };
  struct Claim {
    std::int32_t resource : 31;
    bool holds : 1;
    float amount;
  };
  struct Edge {
    Id from, to;
    double later;
  };

  void claim(int resource, bool holds, double amount);

  std::vector<Task> tasks_;
  std::vector<Claim> claims_;
  std::vector<Edge> edges_;
  int resources_ = 0;
};

}  // namespace embsim
