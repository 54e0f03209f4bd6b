#include "sim/costs/time_schedule.h"

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "runtime/pipeline/unroller.h"
#include "sim/costs/ddp.h"
#include "sim/events/overlap.h"
#include "sim/events/task_graph.h"

// An operation is a task on each rank. The host is a chain of the tasks that block it, and its time
// in launching the others is the delay of their edges from that chain. Before a collective come a
// task for each rank's arrival, and one that awaits them all.

namespace embsim {
namespace {

using Id = TaskGraph::Id;

/// An operation's tasks. Those of rank r are r further on.
struct Placed {
  const Entry* entry;
  std::int64_t batch;
  Id arrival;  ///< The same as `work`, but for a collective.
  Id work;
  /// The same stage's work on the batch before, if that has left writes in the background.
  Id behind = TaskGraph::kNone;
};

/// A stage's latest work, and the time of each rank's writes after it.
struct Background {
  Id work = TaskGraph::kNone;
  std::vector<double> us{};
};

/// The time on the critical path, in all the counted steps.
struct Exposed {
  std::vector<double> stage_us;
  double write_back_us = 0;
  double launch_us = 0;
};

class Simulation {
 public:
  Simulation(const Schedule& schedule, const Cluster& cluster, const SteadyWindow& window)
      : schedule_(schedule),
        cluster_(cluster),
        first_(window.first),
        last_(window.last),
        hosts_(cluster.ranks),
        by_stream_(schedule.stream_names.size()),
        busy_us_(cluster.ranks),
        bytes_ahead_(cluster.ranks),
        stage_us_(schedule.stages.size()),
        backgrounds_(schedule.stages.size()) {
    graph_.reserve(window.batches * std::ssize(schedule.step) * cluster.ranks * 3 / 2);
    Unroller(schedule, /*bounded=*/true).unroll(window.batches, [&](const Operation& operation) {
      place(operation);
    });
    times_ = graph_.run();
    from_ = times_.end[last_task_of(first_ - 1)];
  }

  double step_us() const { return (times_.end[last_task_of(last_)] - from_) / steps(); }

  void explain(StepTime& result) const {
    const Exposed exposed = walk_critical_path(result.critical_path);
    for (int s = 0; s < std::ssize(schedule_.stages); ++s) {
      if (const Entry* entry = schedule_.entry_of(s))
        result.stages.push_back({schedule_.stages[s].name, schedule_.stream_names[entry->stream_id],
                                 stage_us_[s] / steps(), exposed.stage_us[s] / steps()});
    }
    if (write_back_us_ > 0)
      result.stages.push_back({StageTime::kWriteBack, schedule_.stream_names[kHostStream],
                               write_back_us_ / steps(), exposed.write_back_us / steps()});
    result.stages.push_back({StageTime::kLaunches, schedule_.stream_names[kHostStream],
                             launch_us_ / steps(), exposed.launch_us / steps()});
    result.overlap = overlap();
    result.extra_bytes = std::llround(std::ranges::max(bytes_ahead_) / steps());
    result.timeline =
        timeline_of(static_cast<int>(std::ranges::max_element(busy_us_) - busy_us_.begin()));
  }

 private:
  double steps() const { return static_cast<double>(last_ - first_ + 1); }
  bool is_counted(std::int64_t batch) const { return batch >= first_ && batch <= last_; }

  void place(const Operation& operation) {
    const Entry& entry = *operation.entry;
    const Stage& stage = schedule_.stages[entry.stage];
    costs_.clear();
    for (int rank = 0; rank < cluster_.ranks; ++rank)
      costs_.push_back(operation.only_waits ? StageCost()
                                            : cluster_.cost(stage, operation.batch, rank));
    if (is_counted(operation.batch)) count(entry);

    const bool meets = stage.collective && !operation.only_waits && cluster_.ranks > 1;
    const Id arrival = add_tasks(/*with_work=*/!meets);
    const Id work = meets ? meet(arrival) : arrival;
    std::vector<Id>& earlier = by_stream_[entry.stream_id];
    const bool on_host = entry.stream_id == kHostStream;
    for (int rank = 0; rank < cluster_.ranks; ++rank) {
      hosts_[rank].later += costs_[rank].launch_us;
      graph_.await(arrival + rank, hosts_[rank]);
      if (!on_host && !earlier.empty()) graph_.await(arrival + rank, {earlier.back() + rank});
      for (const Mark& mark : operation.awaits)
        graph_.await(arrival + rank, {by_stream_[mark.stream_id][mark.count - 1] + rank,
                                      on_host ? cluster_.wake_us : 0});
      if (on_host) hosts_[rank] = {work + rank};
      hosts_[rank].later += costs_[rank].trailing_us;
    }
    earlier.push_back(work);
    placed_.push_back({&entry, operation.batch, arrival, work});
    if (!operation.only_waits) await_background(placed_.back());
  }

  /// Makes the operation in hand wait for the writes that its stage has left, and notes its own.
  void await_background(Placed& placed) {
    Background& background = backgrounds_[placed.entry->stage];
    placed.behind = background.work;
    for (int rank = 0; rank < std::ssize(background.us); ++rank)
      graph_.await(placed.arrival + rank, {background.work + rank, background.us[rank]});
    background = {};
    if (std::ranges::none_of(costs_, [](const StageCost& cost) { return cost.background_us > 0; }))
      return;
    background.work = placed.work;
    for (const StageCost& cost : costs_) background.us.push_back(cost.background_us);
  }

  /// Adds a task for each rank, and returns the first.
  Id add_tasks(bool with_work) {
    Id last = 0;
    for (int rank = 0; rank < cluster_.ranks; ++rank) {
      last = graph_.add(with_work ? costs_[rank].us : 0);
      for (int r = 0; with_work && r < StageCost::kResources; ++r)
        graph_.use(rank * StageCost::kResources + r, costs_[rank].shares[r]);
    }
    return last + 1 - cluster_.ranks;
  }

  Id meet(Id arrivals) {
    const Id everyone = graph_.add(0);
    const Id transfers = add_tasks(/*with_work=*/true);
    for (int rank = 0; rank < cluster_.ranks; ++rank) {
      graph_.await(everyone, {arrivals + rank});
      graph_.await(transfers + rank, {everyone});
    }
    return transfers;
  }

  void count(const Entry& entry) {
    stage_us_[entry.stage] += std::ranges::max(costs_, {}, &StageCost::us).us;
    write_back_us_ += std::ranges::max(costs_, {}, &StageCost::background_us).background_us;
    const StageCost& slowest_host = *std::ranges::max_element(costs_, {}, &StageCost::launch_us);
    launch_us_ += slowest_host.launch_us + slowest_host.trailing_us;
    for (int rank = 0; rank < cluster_.ranks; ++rank) {
      busy_us_[rank] += costs_[rank].us;
      bytes_ahead_[rank] += entry.batch * costs_[rank].bytes;
    }
  }

  Id last_task_of(std::int64_t batch) const {
    Id last = TaskGraph::kNone;
    for (const Placed& placed : placed_) {
      for (Id task = placed.work; placed.batch == batch && task < placed.work + cluster_.ranks;
           ++task) {
        if (last == TaskGraph::kNone || times_.end[task] >= times_.end[last]) last = task;
      }
    }
    return last;
  }

  /// Walks back from the end of the last counted batch to that of the one before the first.
  Exposed walk_critical_path(std::vector<PathStep>& path) const {
    Exposed exposed{std::vector<double>(schedule_.stages.size())};
    const double last_step_from = times_.end[last_task_of(last_ - 1)];
    for (Id task = last_task_of(last_); task != TaskGraph::kNone && times_.end[task] > from_;
         task = times_.cause[task]) {
      const Placed& placed = *(std::ranges::upper_bound(placed_, task, {}, &Placed::arrival) - 1);
      const int rank = task - (task >= placed.work ? placed.work : placed.arrival);
      const auto note = [&](const std::string& name, double start, double end, double& sum) {
        sum += std::max(0.0, end - std::max(start, from_));
        const double us = end - std::max(start, last_step_from);
        if (us > 0) path.push_back({name, static_cast<int>(placed.batch - last_), rank, us});
      };
      const int stage = placed.entry->stage;
      note(schedule_.stages[stage].name, times_.start[task], times_.end[task],
           exposed.stage_us[stage]);
      const bool awaited_writes =
          placed.behind != TaskGraph::kNone && times_.cause[task] == placed.behind + rank;
      note(awaited_writes ? StageTime::kWriteBack : StageTime::kLaunches,
           times_.at({times_.cause[task]}), times_.start[task],
           awaited_writes ? exposed.write_back_us : exposed.launch_us);
    }
    std::ranges::reverse(path);
    return exposed;
  }

  /// A collective counts from the rank's arrival, as its kernel does in a profile.
  std::pair<double, double> span_of(const Placed& placed, int rank) const {
    return {times_.start[placed.arrival + rank], times_.end[placed.work + rank]};
  }

  double overlap() const {
    Overlap overlap;
    for (int rank = 0; rank < cluster_.ranks; ++rank) {
      Overlap::Intervals transfers;
      Overlap::Intervals computing;
      for (const Placed& placed : placed_) {
        const Stage& stage = schedule_.stages[placed.entry->stage];
        if (stage.collective || stage.role == Role::copy || stage.role == Role::prefetch) {
          if (is_counted(placed.batch)) transfers.push_back(span_of(placed, rank));
        } else if (placed.entry->stream_id != kHostStream) {
          computing.push_back(span_of(placed, rank));
        }
      }
      overlap.add(std::move(transfers), computing);
    }
    return overlap.hidden_ratio();
  }

  Timeline timeline_of(int rank) const {
    Timeline timeline{cluster_.ranks == 1 ? schedule_.name
                                          : fmt::format("{}, rank {}", schedule_.name, rank)};
    for (const Placed& placed : placed_) {
      const auto [start, end] = span_of(placed, rank);
      if (end > start)
        timeline.spans.push_back(schedule_.span_of(*placed.entry, placed.batch, start, end));
    }
    return timeline;
  }

  const Schedule& schedule_;
  const Cluster& cluster_;
  const std::int64_t first_, last_;  ///< The batches that count.
  TaskGraph graph_;
  std::vector<TaskGraph::TimePoint> hosts_;  ///< How far each rank's host has come.
  std::vector<std::vector<Id>> by_stream_;
  std::vector<Placed> placed_;
  std::vector<StageCost> costs_;               ///< By rank, of the operation in hand.
  std::vector<double> busy_us_, bytes_ahead_;  ///< By rank.
  std::vector<double> stage_us_;
  std::vector<Background> backgrounds_;  ///< By stage.
  double launch_us_ = 0;
  double write_back_us_ = 0;
  TaskGraph::Times times_;
  double from_ = 0;
};

}  // namespace

double measured_step_us(const Timeline& timeline, const SteadyWindow& window) {
  std::vector<double> ends(window.batches + 1);
  for (const Timeline::Span& span : timeline.spans)
    ends[span.batch] = std::max(ends[span.batch], span.end_us);
  return (ends[window.last] - ends[window.first - 1]) /
         static_cast<double>(window.last - window.first + 1);
}

StepTime time_schedule(Schedule schedule, const Cluster& cluster, int steps, bool explain) {
  schedule.start_batch = 0;
  if (cluster.has_replicas) add_table_all_reduce(schedule);
  const Simulation simulation(schedule, cluster, {schedule, steps});
  StepTime result{simulation.step_us()};
  if (explain) simulation.explain(result);
  return result;
}

}  // namespace embsim
