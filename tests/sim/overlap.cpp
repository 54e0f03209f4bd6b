#include <condition_variable>
#include <set>

#include "embsim/backends.h"
#include "runtime/pipeline/schedule.h"
#include "sim/costs/time_schedule.h"
#include "sim/events/task_graph.h"
#include "tests/runtime/pipelined_model.h"

namespace embsim::test {
namespace {

using Times = std::map<std::string, double>;

Cluster taking(const Times& times, int ranks = 1, double gpu_share = 0) {
  return {ranks, 0, [=](const Stage& stage, std::int64_t /*batch*/, int /*rank*/) {
            const auto time =
                times.find(stage.late ? std::string(name_of(stage.role)) : stage.name);
            return StageCost{.us = time == times.end() ? 0 : time->second, .shares = {gpu_share}};
          }};
}

double step_us(const std::string& schedule, const Cluster& cluster) {
  return time_schedule(load_schedule(schedule), cluster, 20).step_us;
}

TEST_CASE("tasks share a resource in proportion, and pass a held one in turn", "[overlap]") {
  TaskGraph graph;
  const auto first = graph.add(10);
  graph.use(0, 1);
  const auto second = graph.add(4);
  graph.use(0, 0.5);
  graph.await(second, {TaskGraph::kNone, 2});
  const auto holder = graph.add(10);
  graph.hold(1, 7);
  const auto held = graph.add(1);
  graph.hold(1, 0);
  graph.await(held, {TaskGraph::kNone, 1});
  const auto last = graph.add(1);
  graph.await(last, {second, 3});
  graph.await(last, {holder});
  CHECK(graph.run().end == std::vector<double>{12, 8, 10, 8, 12});
  CHECK(graph.run().cause[last] == second);
  graph.await(first, {last});
  graph.await(second, {first});
  CHECK_THROWS(graph.run());
}

TEST_CASE("simple schedules take their closed-form time", "[overlap]") {
  const double copy = GENERATE(1, 30, 500);
  const double exchange = GENERATE(2, 40, 300);
  const Times dense{
      {"lookup", 10}, {"forward", 20}, {"backward", 40}, {"update", 25}, {"optimizer", 5}};
  const auto with = [&](Times more) {
    more.insert(dense.begin(), dense.end());
    return more;
  };
  SECTION("a pipeline of stages goes at the pace of its slowest") {
    const Schedule schedule = parse_schedule(R"(step = [
        { stage = "read", batch = 2, on = "host" }, { stage = "copy", batch = 2, on = "m" },
        { stage = "postproc", batch = 1, on = "x", await = ["copy"] },
        { stage = "forward", on = "c", await = ["postproc"] }])",
                                             "s");
    const Times times{{"copy", copy}, {"postproc", exchange}, {"forward", 100}};
    CHECK(time_schedule(schedule, taking(times), 50).step_us ==
          Approx(std::max({copy, exchange, 100.0})));
    CHECK(time_schedule(serialised(schedule), taking(times), 50).step_us ==
          Approx(copy + exchange + 100));
  }
  SECTION("base hides a copy behind the rest of the step, and an all-reduce behind the update") {
    CHECK(step_us("base", taking(with({{"copy", copy}}))) == Approx(std::max(100.0, copy)));
    CHECK(step_us("base", taking(with({{"exchange_ids", exchange}}), 4)) == Approx(100 + exchange));
    CHECK(step_us("base", taking(with({{"all_reduce", exchange}}), 4)) ==
          Approx(75 + std::max(25.0, exchange)));
  }
  SECTION("sparse-dist hides the exchange of ids behind forward and backward") {
    CHECK(step_us("sparse-dist", taking(with({{"exchange_ids", exchange}}), 4)) ==
          Approx(40 + std::max(60.0, exchange)));
  }
  SECTION("a GPU that is full gains nothing from a second stream") {
    CHECK(step_us("sparse-dist", taking(with({{"route", exchange}}), 1, 1)) ==
          Approx(100 + exchange));
  }
}

TEST_CASE("accumulation spreads the all-reduce and the optimizer over its batches, in any window",
          "[overlap]") {
  const Cluster cluster = taking(
      {{"zero_grad", 6}, {"forward", 20}, {"backward", 40}, {"all_reduce", 90}, {"optimizer", 24}},
      4);
  Schedule schedule = load_schedule(GENERATE(from_range(training_schedules())));
  schedule.accumulate = GENERATE(1, 3, 40);
  const int steps = GENERATE(1, 4, 50);
  CAPTURE(schedule.name, schedule.accumulate, steps);
  CHECK(time_schedule(schedule, cluster, steps).step_us ==
        Approx(60 + 120.0 / schedule.accumulate));
}

TEST_CASE("an evaluation hides its lookup only on another stream", "[overlap]") {
  const double lookup = GENERATE(30, 500);
  const Cluster cluster = taking({{"lookup", lookup}, {"forward", 100}, {"backward", 200}}, 4);
  CHECK(step_us("eval", cluster) == Approx(lookup + 100));
  CHECK(step_us("eval-fused", cluster) == Approx(std::max(lookup, 100.0)));
  CHECK(step_us("eval-lookup", cluster) == Approx(std::max(lookup, 100.0)));
}

TEST_CASE("a collective awaits the slowest rank, and the critical path goes through it",
          "[overlap]") {
  const Cluster cluster{3, 2, [](const Stage& stage, std::int64_t /*batch*/, int rank) {
                          if (stage.role == Role::lookup)
                            return StageCost{
                                .us = rank == 1 ? 70.0 : 10.0, .launch_us = 1, .bytes = 100};
                          return StageCost{.us = stage.role == Role::exchange_output ? 20
                                                 : stage.role == Role::forward       ? 30.0
                                                                                     : 0};
                        }};
  const StepTime time = time_schedule(load_schedule("base"), cluster, 10);
  Times exposed;
  for (const StageTime& stage : time.stages) {
    if (stage.exposed_us > 0) exposed[stage.stage] = stage.exposed_us;
  }
  CHECK(time.step_us == 125);
  CHECK(exposed ==
        Times{{"lookup", 70}, {"exchange_output", 20}, {"forward", 30}, {"launches", 5}});
  CHECK(std::ranges::find(time.critical_path, "lookup", &PathStep::stage)->rank == 1);
  CHECK(time.overlap == 0);
  CHECK(time.extra_bytes == 0);
  CHECK(time_schedule(load_schedule("semi-sync"), cluster, 10).extra_bytes == 100);
}

TEST_CASE("a pipelined postproc hides behind the batch before, and beyond that delays forward",
          "[overlap]") {
  const auto with_postproc = [](double us, bool pipelined) {
    Cluster cluster = taking({{"postproc", us}, {"forward", 100}, {"backward", 200}});
    cluster.cost = [pipelined, cost = cluster.cost](const Stage& stage, std::int64_t batch,
                                                    int rank) {
      return stage.role == Role::postproc && stage.late == pipelined ? StageCost()
                                                                     : cost(stage, batch, rank);
    };
    return time_schedule(for_lookups(load_schedule("sparse-dist"), pipelined, !pipelined), cluster,
                         20)
        .step_us;
  };
  CHECK(with_postproc(150, false) == 450);
  CHECK(with_postproc(150, true) == 300);
  CHECK(with_postproc(400, true) == 400);
}

Times uneven_times() {
  return {{"read", 1500},
          {"copy", 5000},
          {"postproc", 6000},
          {"route", 2000},
          {"exchange_sizes", 1000},
          {"exchange_ids", 5000},
          {"regroup", 1500},
          {"prefetch", 7000},
          {"lookup", 3000},
          {"exchange_output", 4000},
          {"forward", 5000},
          {"backward", 9000},
          {"exchange_gradients", 3000},
          {"all_reduce", 3000},
          {"update", 4000},
          {"optimizer", 3000}};
}

/// Runs the window's batches through the executor, with `work` in each stage that has a time.
void execute(const Schedule& schedule, const SteadyWindow& window, const Times& times,
             const std::function<void(const std::string& stage, std::int64_t batch)>& work) {
  TrainPipelineOptions options{.schedule = schedule.name,
                               .start_batch = 0,
                               .accumulate = schedule.accumulate,
                               .read = [](TraceBatch&) { return true; }};
  for (const auto& time : times) {
    options.stages[time.first] = [&](Stream&, PipelineBatch& batch) {
      work(time.first, batch.number);
    };
  }
  TrainPipeline pipeline(find_backend("simd"), options);
  // A read that finds no batch would await a slot first, which the simulator has no cause to do.
  for (std::int64_t step = schedule.depth(); step < window.batches; ++step) pipeline.progress();
  pipeline.flush();
}

/// Simulated time for real threads. It moves on only once every stage that the simulator starts by
/// then has started, so a stage that the executor holds back for longer stops it.
class SimulatedClock {
 public:
  explicit SimulatedClock(const Timeline& timeline) {
    for (const Timeline::Span& span : timeline.spans) coming_.insert({span.start_us, span.end_us});
  }

  /// Blocks from a span's start until its end. Returns the time at which it was called.
  double pass(const Timeline::Span& span) {
    std::unique_lock lock(mutex_);
    const double start = now_;
    strike_off(span.start_us);
    // The limit only keeps a failure from hanging.
    if (!changed_.wait_for(lock, std::chrono::minutes(1),
                           [&] { return *coming_.begin() == span.end_us; }))
      throw Error("the executor", "holds back a stage that the simulator has started");
    strike_off(now_ = span.end_us);
    return start;
  }

 private:
  void strike_off(double time) {
    coming_.erase(coming_.find(time));
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::multiset<double> coming_;  ///< The starts and ends that have not happened.
  double now_ = 0;
};

TEST_CASE("on a simulated clock, the executor starts every stage when the simulator does",
          "[overlap][threads]") {
  constexpr int kSteps = 8;
  Schedule schedule = load_schedule(GENERATE(from_range(built_in_schedules())));
  schedule.accumulate_over(GENERATE(std::optional<int>(), std::optional(3)));
  Times times = uneven_times();
  if (schedule.evaluates()) {
    for (const Stage& stage : schedule.stages) {
      if (serves_training(stage.role)) times.erase(stage.name);
    }
  }
  const Timeline simulated = time_schedule(schedule, taking(times), kSteps).timeline;
  SimulatedClock clock(simulated);
  std::vector<double> starts(simulated.spans.size(), -1);
  execute(schedule, {schedule, kSteps}, times, [&](const std::string& stage, std::int64_t batch) {
    const auto span = std::ranges::find_if(simulated.spans, [&](const Timeline::Span& other) {
      return other.name == stage && other.batch == batch;
    });
    double& start = starts.at(span - simulated.spans.begin());
    start = clock.pass(*span);
  });
  for (auto start = starts.begin(); const Timeline::Span& span : simulated.spans) {
    CAPTURE(schedule.name, schedule.accumulate, span.name, span.batch);
    REQUIRE(*start++ == span.start_us);
  }
}

}  // namespace
}  // namespace embsim::test
