#include <atomic>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "embsim/backends.h"
#include "embsim/key_value.h"
#include "runtime/pipeline/schedule.h"
#include "tests/runtime/pipelined_model.h"

namespace embsim::test {
namespace {

using Numbers = std::vector<std::int64_t>;

Numbers up_to(std::int64_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// The step from which a schedule's lookups are stale, or `never`.
std::int64_t stale_from(const std::string& schedule, std::int64_t start_batch, std::int64_t never) {
  if (schedule == "staged-lookup") return 0;
  return schedule == "semi-sync" ? start_batch : never;
}

void check_against_serial_loop(const std::string& backend, const std::string& schedule,
                               std::int64_t batches, bool pipelined) {
  CAPTURE(backend, schedule, batches, pipelined);
  const std::int64_t start_batch = batches > 2 ? 3 : 0;
  PipelinedModel serial(backend, batches);
  serial.train_serially(stale_from(schedule, start_batch, batches), {true, pipelined, false});

  PipelinedModel model(backend, batches);
  TrainPipelineOptions options = model.options();
  options.schedule = schedule;
  options.pipeline_postproc = pipelined;
  options.start_batch = start_batch;
  options.accumulate = 1;
  add_delays(options, batches);
  TrainPipeline pipeline(model.backend(), options);
  CHECK(drain(pipeline) == up_to(batches));
  CHECK((model.rows() == serial.rows()));
}

TEST_CASE("every schedule gives a serial loop's bits under random delays", "[pipeline][threads]") {
  check_against_serial_loop(GENERATE("plain", "simd"), GENERATE(from_range(training_schedules())),
                            GENERATE(0, 1, 2, 25), GENERATE(false, true));
}

TEST_CASE("so it does on a GPU's streams and events", "[pipeline]") {
  const std::string backend = EACH_BACKEND();
  if (find_backend(backend).memory() == Memory::host) return;
  check_against_serial_loop(backend, GENERATE(from_range(training_schedules())),
                            GENERATE(0, 1, 2, 7), GENERATE(false, true));
}

TEST_CASE("a stale lookup changes the bits, so those comparisons can fail", "[pipeline]") {
  PipelinedModel fresh("simd", 6), stale("simd", 6);
  fresh.train_serially(6, {});
  stale.train_serially(4, {false, true, false});
  CHECK((fresh.rows() != stale.rows()));
}

TEST_CASE("a model whose lookups all wait for forward trains alike under every schedule",
          "[pipeline][threads]") {
  const auto rows_under = [](const std::string& schedule, bool serial) {
    PipelinedModel model("simd", 12);
    TrainPipelineOptions options = model.options();
    options.lookups.erase(options.lookups.begin(), options.lookups.begin() + 2);
    options.schedule = schedule;
    options.start_batch = 0;
    options.accumulate = 1;
    options.serial = serial;
    add_delays(options, 1);
    TrainPipeline pipeline(model.backend(), options);
    drain(pipeline);
    return model.rows();
  };
  CHECK(
      (rows_under(GENERATE(from_range(training_schedules())), false) == rows_under("base", true)));
}

TEST_CASE("a postproc runs once a batch, on that batch, and its consumers share the result",
          "[pipeline][threads]") {
  PipelinedModel model("simd", 5);
  TrainPipelineOptions options = model.options();
  options.schedule = "prefetch";
  std::map<std::string, Numbers> runs{
      {"short", {}}, {"sampled", {}}, {"distinct", {}}, {"weighted", {}}, {"after", {}}};
  options.postprocs.insert(options.postprocs.begin(),
                           {"after", options.postprocs[0].run, {"weighted"}});
  for (Postproc& postproc : options.postprocs) {
    postproc.run = [run = postproc.run, &own = runs[postproc.name]](
                       Stream& stream, const PostprocInput& in, BackendBatch& out) {
      own.push_back(in.batch);
      run(stream, in, out);
    };
  }
  TrainPipeline pipeline(model.backend(), options);
  CHECK(drain(pipeline) == up_to(5));
  for (const auto& [name, batches] : runs) CHECK(batches == up_to(5));
  CHECK(pipeline.notes() ==
        std::vector<std::string>{
            R"(postproc "weighted" runs in forward, since it has parameters)",
            R"(postproc "after" runs in forward, since it reads "weighted", which does)"});
}

TEST_CASE("position weights train alike under every schedule, after deduplication too",
          "[pipeline][threads]") {
  const auto gradients_under = [](const std::string& schedule) {
    PipelinedModel model("simd", 10);
    TrainPipelineOptions options = model.options();
    options.schedule = schedule;
    options.accumulate = 1;
    options.postprocs.back().inputs = {"distinct"};
    options.lookups.back().weight_gradients = true;
    std::vector<float> seen;
    options.stages["optimizer"] = [&](Stream&, PipelineBatch& batch) {
      seen.push_back(static_cast<float>(batch.lookups[2].output.size()));
      std::ranges::copy(batch.lookups[2].weight_gradients, std::back_inserter(seen));
    };
    add_delays(options, 3);
    TrainPipeline pipeline(model.backend(), options);
    drain(pipeline);
    return seen;
  };
  const std::vector<float> expected = gradients_under("base");
  CHECK(expected.at(0) == 5 * PipelinedModel::kSamples);
  CHECK((gradients_under(GENERATE(from_range(training_schedules()))) == expected));
}

TEST_CASE("a flush trains what was read, and the pipeline then fills again",
          "[pipeline][threads]") {
  const std::string schedule = GENERATE(from_range(training_schedules()));
  CAPTURE(schedule);
  PipelinedModel serial("simd", 14), model("simd", 14);
  serial.train_serially(14, {});
  TrainPipelineOptions options = model.options();
  options.schedule = schedule;
  options.accumulate = 1;
  std::int64_t read = 0;
  std::atomic<std::int64_t> updated = 0;
  std::int64_t most_in_flight = 0;
  bool paused = false;
  options.stages["read"] = [&](Stream&, PipelineBatch&) {
    most_in_flight = std::max(most_in_flight, ++read - updated);
  };
  options.stages["update"] = [&](Stream&, PipelineBatch&) { ++updated; };
  options.read = [&, next = options.read](SampleBatch& batch) { return !paused && next(batch); };
  add_delays(options, 2);
  TrainPipeline pipeline(model.backend(), options);

  pipeline.flush();
  CHECK(pipeline.progress() == 0);
  pipeline.flush();
  CHECK(updated == load_schedule(schedule).depth() + 1);
  CHECK(updated == read);
  CHECK(pipeline.progress() == load_schedule(schedule).depth() + 1);
  paused = true;
  drain(pipeline);
  CHECK(updated == read);
  paused = false;
  CHECK(drain(pipeline).back() == 13);
  CHECK(most_in_flight <= load_schedule(schedule).slots());
  // Only staged-lookup is stale from its first step.
  CHECK((model.rows() == serial.rows()) == (schedule != "staged-lookup"));
}

/// A dense model of one weight. Its gradient depends on the weight, so that a step which comes
/// early, late or twice changes all that follow.
struct OneWeight {
  void zero_grad() { gradient = 0; }
  void backward(std::int64_t batch) { gradient += weight + static_cast<double>(batch); }
  void all_reduce() { gradient *= 2; }
  void optimizer() { weights.push_back(weight -= gradient / 64); }

  double weight = 1, gradient = 0;
  std::vector<double> weights;
};

TEST_CASE("accumulated gradients are a serial loop's, also in a period that a drain cuts short",
          "[pipeline][threads]") {
  constexpr std::int64_t kBatches = 14;
  constexpr std::int64_t kPause = 7;
  const std::string schedule = GENERATE(from_range(training_schedules()));
  const int period = GENERATE(1, 3, 7, 20);
  CAPTURE(schedule, period);
  OneWeight serial;
  for (std::int64_t batch = 0; batch < kBatches; ++batch) {
    const std::int64_t place = batch % kPause;
    if (place % period == 0) serial.zero_grad();
    serial.backward(batch);
    if ((place + 1) % period != 0 && place + 1 != kPause) continue;
    serial.all_reduce();
    serial.optimizer();
  }

  OneWeight model;
  std::int64_t reads = 0;
  TrainPipelineOptions options{
      .schedule = schedule,
      .start_batch = 2,
      .accumulate = period,
      .read = [&](SampleBatch&) { return ++reads % (kPause + 1) != 0; },
      .stages = {{"zero_grad", [&](Stream&, PipelineBatch&) { model.zero_grad(); }},
                 {"backward", [&](Stream&, PipelineBatch& batch) { model.backward(batch.number); }},
                 {"all_reduce",
                  [&](Stream&, PipelineBatch&) {
                    std::this_thread::sleep_for(std::chrono::microseconds(300));
                    model.all_reduce();
                  }},
                 {"optimizer", [&](Stream&, PipelineBatch&) { model.optimizer(); }}}};
  add_delays(options, period);
  TrainPipeline pipeline(find_backend("simd"), options);
  drain(pipeline);
  drain(pipeline);
  CHECK(model.weights == serial.weights);
}

TEST_CASE("tables update on every batch while dense gradients accumulate", "[pipeline]") {
  const std::string backend = EACH_BACKEND();
  const auto rows_under = [&](const std::string& schedule) {
    PipelinedModel model(backend, 6);
    TrainPipelineOptions options = model.options();
    options.lookups.pop_back();  // The last lookup depends on the dense optimizer.
    options.schedule = schedule;
    TrainPipeline pipeline(model.backend(), options);
    drain(pipeline);
    return model.rows();
  };
  CHECK((rows_under("accumulate") == rows_under("base")));
}

TEST_CASE("an evaluation gives the tables' rows, and admits and steps nothing",
          "[pipeline][threads]") {
  const auto stream = stream_on(EACH_BACKEND());
  KeyValueEmbedding tables(*stream,
                           {.tables = {{.name = "t", .rows = 8, .dim = 2, .module = Module::kv}}});
  const auto batch_of = [](RawId id) { return JaggedBatch{BatchShape::fixed(1, 1), {id}, {0, 1}}; };
  const Buffer<float> output(stream->backend(), 2);
  tables.forward(*stream, batch_of(3).view(), output.view());
  tables.release(*stream);
  std::vector<float> expected(10);
  std::ranges::copy(output.to_host(*stream), expected.begin() + 6);
  REQUIRE(expected[6] != 0);

  RawId next = 0;
  std::vector<float> seen;
  const auto read = [&](TraceBatch& batch) {
    batch = {.samples = 1, .sparse = batch_of(next)};
    return next++ < 5;
  };
  const auto forward = [&](Stream& on, PipelineBatch& batch) {
    std::ranges::copy(to_host(on, batch.lookups[0].output), std::back_inserter(seen));
  };
  TrainPipeline pipeline(stream->backend(),
                         {.schedule = GENERATE("eval", "eval-fused", "eval-lookup"),
                          .read = read,
                          .lookups = {{&tables}},
                          .stages = {{"forward", forward}}});
  CHECK(drain(pipeline) == up_to(5));
  CHECK(seen == expected);
  CHECK((tables.step() == 1 && tables.is_training()));
}

TEST_CASE("an error in any stage reaches the caller, and nothing hangs", "[pipeline][threads]") {
  const std::string backend = GENERATE("simd", "plain");
  const std::string schedule = GENERATE("prefetch", "semi-sync");
  for (const Entry& entry : load_schedule(schedule).step) {
    const std::string stage = standard_stages()[entry.stage].name;
    PipelinedModel model(backend, 8);
    TrainPipelineOptions options = model.options();
    options.schedule = schedule;
    options.stages[stage] = [failing = entry.stage % 8, work = options.stages[stage]](
                                Stream& stream, PipelineBatch& batch) {
      if (work) work(stream, batch);
      if (batch.number == failing) throw Error("mine", "broke");
    };
    TrainPipeline pipeline(model.backend(), options);
    const std::string expected =
        stage + " of batch " + std::to_string(entry.stage % 8) + ": mine: broke";
    CHECK_ERROR(drain(pipeline), expected);
    CHECK_ERROR(pipeline.progress(), expected);
  }
}

TEST_CASE("a bad id stops a pipeline on every backend, and leaves no line locked", "[pipeline]") {
  PipelinedModel model(EACH_BACKEND(), 6);
  TrainPipelineOptions options = model.options();
  options.schedule = "prefetch";
  options.stages["read"] = [](Stream&, PipelineBatch& batch) {
    batch.host.sparse.indices[0] = batch.number == 3 ? 1000 : 0;
  };
  {
    TrainPipeline pipeline(model.backend(), options);
    CHECK_ERROR(drain(pipeline), "indices[0]");
  }
  model.rows();
}

TEST_CASE("a bad id stops a pipeline long before it drains, and names its batch", "[pipeline]") {
  PipelinedModel model(EACH_BACKEND(), 12);
  TrainPipelineOptions options = model.options();
  options.schedule = "prefetch";
  options.stages["read"] = [](Stream&, PipelineBatch& batch) {
    batch.host.sparse.indices[0] = batch.number == 1 ? 1000 : 0;
  };
  TrainPipeline pipeline(model.backend(), options);
  const auto some_steps = [&] {
    for (int step = 0; step < 5; ++step) pipeline.progress();
  };
  CHECK_ERROR(some_steps(), "of batch 1: ");
}

TEST_CASE("the timeline has each stage of each batch, in order on its stream", "[pipeline]") {
  PipelinedModel model(EACH_BACKEND(), 4);
  TrainPipelineOptions options = model.options();
  options.timeline_batches = 3;
  TrainPipeline pipeline(model.backend(), options);
  drain(pipeline);
  const Timeline timeline = pipeline.timeline();
  CHECK(timeline.spans.size() ==
        3 * for_lookups(load_schedule("sparse-dist"), true, true).step.size());

  std::map<int, double> ends;
  std::set<std::string> streams;
  const nlohmann::json json = nlohmann::json::parse(to_perfetto({&timeline, 1}));
  for (const auto& event : json["traceEvents"]) {
    if (event["name"] == "thread_name") streams.insert(event["args"]["name"]);
    if (event["ph"] != "X") continue;
    CHECK(
        event["ts"].get<double>() + 0.01 >=
        std::exchange(ends[event["tid"]], event["ts"].get<double>() + event["dur"].get<double>()));
  }
  CHECK(streams == std::set<std::string>{"compute", "copy", "host", "input", "nccl"});
}

TEST_CASE("a pipeline that could not be right is refused", "[pipeline]") {
  PipelinedModel model("simd", 1);
  const auto made_with = [&](const std::function<void(TrainPipelineOptions&)>& change) {
    TrainPipelineOptions options = model.options();
    change(options);
    return TrainPipeline(model.backend(), options);
  };
  CHECK_ERROR(made_with([](auto& o) { o.postprocs[0].inputs = {"distinct"}; }),
              "a circle of postprocs");
  CHECK_ERROR(made_with([](auto& o) { o.postprocs[1].inputs = {"long"}; }),
              R"(postproc "sampled": "long" is not known)");
  CHECK_ERROR(made_with([](auto& o) { o.lookups[1].input = "x"; }), "lookups[1]");
  CHECK_ERROR(made_with([](auto& o) { o.lookups[1].tables = o.lookups[0].tables; }),
              "another lookup");
  CHECK_ERROR(made_with([](auto& o) { o.stages["froward"] = o.stages["backward"]; }),
              "is not known");
  CHECK_ERROR(made_with([](auto& o) { o.stages.erase("backward"); }), "has no backward");

  TableBatchedEmbedding unlocked(*stream_on("simd"), {.tables = {{.name = "t", .rows = 9}}});
  CHECK_ERROR(made_with([&](auto& o) {
                o.schedule = "prefetch";
                o.lookups = {{&unlocked}};
              }),
              "prefetch_pipeline");

  const Scratch folder;
  const auto with_step = [&](const std::string& entries) {
    return made_with([&](auto& o) {
      o.postprocs.clear();
      o.lookups.resize(1);
      o.schedule = folder.write("s.toml",
                                "step = [{ stage = 'read', batch = 2, on = 'host' }, { stage = "
                                "'copy', batch = 2, on = 'c' }, " +
                                    entries + "]");
    });
  };
  CHECK_ERROR(with_step("{ stage = 'lookup', on = 'c' }, { stage = 'backward', on = 'c' }"),
              "has no stage optimizer, for which work is given");
  CHECK_ERROR(
      with_step("{ stage = 'lookup', batch = 2, on = 'c', stale_ok = true }, { stage = 'backward', "
                "on = 'c' }, { stage = 'update', on = 'c' }, { stage = 'optimizer', on = 'c' }"),
      "more than one batch ahead");
  std::string text = schedule_text("sparse-dist");
  const std::string wait = R"(, await_streams = ["copy"])";
  const auto racy = folder.write("racy.toml", text.erase(text.find(wait), wait.size()));
  CHECK_ERROR(made_with([&](auto& o) { o.schedule = racy; }),
              "copy of batch i and postproc of batch i both use batch");
}

}  // namespace
}  // namespace embsim::test
