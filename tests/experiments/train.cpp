#include "embsim/train.h"

#include <numeric>
#include <set>

#include "core/base/text.h"
#include "embsim/pipeline.h"
#include "runtime/pipeline/schedule.h"
#include "runtime/sharding/sharding_plan.h"
#include "runtime/tables/checkpoint/reader.h"
#include "tests/support/program.h"
#include "tests/support/ranks.h"

namespace embsim::test {
namespace {

/// 310 samples in steps of 31, which no number of ranks here divides.
class Lessons {
 public:
  Lessons() {
    shell(folder,
          "embsim trace generate -o t.h5 --tables 3 --rows 300 --dim 48 --pooling 3 --batch-size "
          "31 --batches 10 --zipf 1.1 --json")
        .json();
  }

  TrainResult train_on(int ranks, TrainOptions options) const {
    options.stream.threads = 1;
    return ThreadRanks::run(ranks,
                            [&](Communicator& own) {
                              TraceReader trace(folder / "t.h5");
                              return train(trace, options, own);
                            })
        .front();
  }

  Scratch folder;
};

constexpr const char* kMixedPlan = R"(
ranks = 4
ranks_per_host = 2
table = [
  { name = "t0", sharding = "dp" },
  { name = "t1", sharding = "cw", ranks = [1, 2, 1], column_sizes = [8, 36, 4] },
  { name = "t2", sharding = "grid", ranks = [2, 3, 0, 1], row_sizes = [20, 280] },
])";

TEST_CASE("1 to 4 ranks agree in every step's loss", "[train]") {
  const Lessons lessons;
  const auto tables = GENERATE(TrainOptions::Tables{}, TrainOptions::Tables{.load_factor = 0.1},
                               TrainOptions::Tables{.module = Module::kv, .load_factor = 0.1});
  TrainOptions options{.tables = tables, .batch_size = 77, .epochs = 3};
  if (GENERATE(false, true)) options.postprocs = {"truncate=2", "negatives=1", "deduplicate"};
  const TrainResult alone = lessons.train_on(1, options);
  REQUIRE(alone.loss.size() == 15);
  CHECK(alone.loss[10] < alone.loss[0]);
  for (const Sharding sharding :
       {Sharding::table_wise, Sharding::row_wise, Sharding::column_wise}) {
    for (const int ranks : {2, 3, 4}) {
      options.sharding.sharding = sharding;
      const TrainResult result = lessons.train_on(ranks, options);
      CAPTURE(sharding, ranks);
      CHECK(result.samples == 930);
      for (std::size_t step = 0; step < alone.loss.size(); ++step)
        REQUIRE(result.loss.at(step) == Approx(alone.loss[step]).margin(1e-3));
    }
  }
}

TEST_CASE("under every sharding type, 4 ranks agree with one in every step's loss", "[train]") {
  const Lessons lessons;
  TrainOptions options{.epochs = 2};
  options.optimizer = GENERATE(OptimizerType::exact_adagrad, OptimizerType::exact_row_wise_adagrad);
  const TrainResult alone = lessons.train_on(1, options);
  const auto agrees = [&](const ShardingOptions& sharding) {
    options.sharding = sharding;
    const TrainResult result = lessons.train_on(4, options);
    CHECK(result.notes.empty());
    for (std::size_t step = 0; step < alone.loss.size(); ++step)
      REQUIRE(result.loss.at(step) == Approx(alone.loss[step]).margin(1e-3));
  };
  for (std::size_t type = 0; type < kShardings; ++type) {
    CAPTURE(type);
    agrees({.sharding = static_cast<Sharding>(type), .ranks_per_host = 2});
  }
  agrees({.contents = kMixedPlan});
}

TEST_CASE("narrow collectives change the loss a little", "[train]") {
  const Lessons lessons;
  TrainOptions options{.sharding = {.contents = kMixedPlan}, .learning_rate = 0.002F};
  const double exact = lessons.train_on(4, options).loss.back();
  for (const CommDtype dtype : {CommDtype::fp16, CommDtype::bf16, CommDtype::fp8}) {
    options.sharding.comm_dtype = {dtype};
    const double loss = lessons.train_on(4, options).loss.back();
    CHECK(loss != exact);
    CHECK(loss == Approx(exact).margin(1e-2));
  }
}

TEST_CASE("a mixed plan has one digest under every synchronous schedule, and resumes to it",
          "[train][threads]") {
  const Lessons lessons;
  TrainOptions options{.sharding = {.contents = kMixedPlan}, .schedule = "base"};
  options.optimizer = OptimizerType::exact_row_wise_adagrad;
  const std::string expected = lessons.train_on(4, options).weights_digest;
  options.tables.load_factor = 0.1;
  for (const char* schedule : {"sparse-dist", "prefetch", "fused", "staged-prefetch"}) {
    options.schedule = schedule;
    CHECK(lessons.train_on(4, options).weights_digest == expected);
  }
  options.steps = 4;
  options.checkpoint = lessons.folder / "m.h5";
  lessons.train_on(4, options);
  options.steps.reset();
  options.resume = std::exchange(options.checkpoint, {});
  CHECK(lessons.train_on(4, options).weights_digest == expected);

  options.resume.clear();
  options.optimizer = OptimizerType::lamb;
  CHECK(contains(joined(lessons.train_on(4, options).notes), "lamb takes each slice for a row"));
}

TEST_CASE("the digest is the same under every synchronous schedule and cache size",
          "[train][threads]") {
  const Lessons lessons;
  TrainOptions options{
      .tables = {.module = GENERATE(Module::dense, Module::kv, Module::mch, Module::hash)},
      .sharding = {.sharding = Sharding::row_wise},
      .schedule = "base",
      .postprocs = {"negatives=1"}};
  const int ranks = GENERATE(1, 3);
  const std::string expected = lessons.train_on(ranks, options).weights_digest;
  options.start_batch = 2;
  options.accumulate = 1;
  std::set<std::string> stale;
  for (const std::string& schedule : training_schedules()) {
    const bool is_stale = schedule == "semi-sync" || schedule == "staged-lookup";
    for (const auto factor : {std::optional<double>(), {0.01}, {0.5}}) {
      options.schedule = schedule;
      options.tables.load_factor = factor;
      options.pipeline_postproc = factor != 0.5 || is_stale;
      CAPTURE(*options.tables.module, ranks, schedule, factor.value_or(0));
      const TrainResult result = lessons.train_on(ranks, options);
      const std::string& digest = result.weights_digest;
      CHECK((digest == expected) == !is_stale);
      CHECK(contains(joined(result.notes), "`start_batch`") == (schedule != "semi-sync"));
      if (is_stale) stale.insert(digest);
    }
  }
  CHECK(stale.size() == 2);
}

TEST_CASE("threads and workers change no bit, and other backends little", "[train]") {
  const Lessons lessons;
  TraceReader trace(lessons.folder / "t.h5");
  const TrainResult one = train(trace, {.batch_size = 300, .workers = 0, .stream = {.threads = 1}});
  CHECK(train(trace, {.batch_size = 300, .workers = 3, .stream = {.threads = 3}}).weights_digest ==
        one.weights_digest);
  CHECK(train(trace, {.batch_size = 300, .stream = {.seed = 1}}).weights_digest !=
        one.weights_digest);
  CHECK(train(trace, {.tables = {.load_factor = 0.5},
                      .batch_size = 300,
                      .schedule = "prefetch",
                      .backend = EACH_BACKEND()})
            .loss.at(1) == Approx(one.loss[1]).margin(1e-4));
}

TEST_CASE("each kind of table trains alike on every backend, pipelined or not", "[train]") {
  const Lessons lessons;
  const auto [module, load_factor] =
      GENERATE(table<Module, std::optional<double>>({{Module::dense, 0.2},
                                                     {Module::kv, {}},
                                                     {Module::kv, 0.2},
                                                     {Module::mch, {}},
                                                     {Module::hash, {}}}));
  TrainOptions options{.tables = {.module = module, .load_factor = load_factor},
                       .sharding = {.sharding = Sharding::row_wise},
                       .batch_size = 104,
                       .schedule = "base",
                       .postprocs = {"truncate=2", "negatives=1", "deduplicate"}};
  const TrainResult expected = lessons.train_on(1, options);
  options.backend = EACH_BACKEND();
  CAPTURE(module, options.backend);
  const TrainResult serial = lessons.train_on(2, options);
  CHECK(serial.loss.at(2) == Approx(expected.loss[2]).margin(1e-4));
  options.schedule = "prefetch";
  options.pipeline_postproc = true;
  CHECK(lessons.train_on(2, options).weights_digest == serial.weights_digest);
}

/// The bytes that `train` moves, and those that `pipeline` predicts. The two tell their shards of
/// the ids' sizes in different ways, so those bytes are left out.
std::pair<CollectiveBytes, CollectiveBytes> moved_and_predicted(
    const Lessons& lessons, const ShardingOptions& sharding,
    const std::vector<std::string>& postprocs = {}) {
  TrainResult result = lessons.train_on(
      *sharding.ranks,
      {.sharding = sharding, .shuffle = postprocs.empty(), .postprocs = postprocs});
  TraceReader trace(lessons.folder / "t.h5");
  CollectiveBytes predicted = *pipeline(trace, {.schedules = {"base"},
                                                .postprocs = postprocs,
                                                .sharding = sharding,
                                                .dense_parameters = result.dense_parameters,
                                                .steps = 1})
                                   .collective_bytes;
  result.collective_bytes.exchange_sizes = predicted.exchange_sizes = 0;
  return {result.collective_bytes, predicted};
}

TEST_CASE("each collective moves the bytes that pipeline predicts", "[train]") {
  const Lessons lessons;
  const auto [ranks, ranks_per_host] = GENERATE(table<int, int>({{1, 1}, {3, 3}, {3, 1}, {4, 2}}));
  ShardingOptions sharding{.ranks = ranks, .ranks_per_host = ranks_per_host};
  std::vector<std::string> postprocs;
  if (GENERATE(false, true)) {
    postprocs = {"truncate=1", "position_weights", "deduplicate"};
    sharding.comm_dtype = {CommDtype::fp8, CommDtype::fp16};
  }
  for (std::size_t type = 0; type < kShardings; ++type) {
    sharding.sharding = static_cast<Sharding>(type);
    const auto [moved, predicted] = moved_and_predicted(lessons, sharding, postprocs);
    CAPTURE(ranks, ranks_per_host, type, postprocs);
    CHECK((moved.exchange_ids > 0) == (sharding.sharding != Sharding::data_parallel));
    CHECK(moved.exchange_ids == Approx(predicted.exchange_ids).epsilon(1e-12));
    CHECK(moved.exchange_output == Approx(predicted.exchange_output).epsilon(1e-12));
    CHECK(moved.exchange_gradients == Approx(predicted.exchange_gradients).epsilon(1e-12));
    CHECK(moved.all_reduce == predicted.all_reduce);
  }
}

TEST_CASE("each rank sends 16 bytes of sizes to each shard but a replica", "[train]") {
  const TrainResult result = Lessons().train_on(4, {.sharding = {.contents = kMixedPlan}});
  CHECK(result.collective_bytes.exchange_sizes == 16 * 4 * (3 + 4));
}

TEST_CASE("a block without rows takes no part in the collectives, unlike TorchRec's", "[train]") {
  const auto [moved, predicted] = moved_and_predicted(
      Lessons(),
      {.ranks = 2, .contents = "table = [{ name = 't0', sharding = 'rw', row_sizes = [0, 300] }]"});
  CHECK(predicted.exchange_ids - moved.exchange_ids == 31 * 4);
  CHECK(predicted.exchange_output - moved.exchange_output == 31 * 48 * 4);
}

TEST_CASE("a run that stops in mid-epoch resumes to the digest of one that never did", "[train]") {
  const Lessons lessons;
  const auto model = source_file("data/model_v1.toml");
  TrainOptions options{.model = model,
                       .sharding = {.sharding = Sharding::row_wise},
                       .epochs = 2,
                       .schedule = "prefetch"};
  const TrainResult unbroken = lessons.train_on(2, options);
  CHECK((unbroken.tables[1].spec.module == Module::mch && unbroken.tables[1].spec.rows == 100));
  options.steps = 13;
  options.checkpoint = lessons.folder / "m.h5";
  lessons.train_on(2, options);
  options.steps.reset();
  options.resume = std::exchange(options.checkpoint, {});

  const TrainResult resumed = lessons.train_on(2, options);
  CHECK(resumed.weights_digest == unbroken.weights_digest);
  CHECK(resumed.loss == std::vector(unbroken.loss.begin() + 13, unbroken.loss.end()));
  CHECK(lessons.train_on(3, options).loss.back() == Approx(unbroken.loss.back()).margin(1e-3));
  const nlohmann::json served = shell(lessons.folder, "embsim infer m.h5 t.h5 --json").json();
  CHECK(served["tables"][1]["relative_error"] < 0.02);
  options.learning_rate = 0.01F;
  CHECK(contains(lessons.train_on(1, options).notes.at(0), "`learning_rate` is not what"));
  options.batch_size = 32;
  CHECK_ERROR(lessons.train_on(2, options), R"(its `batch_size` is "31", but this run's is "32")");
}

// SGD is linear. If the tables hardly move, two batches' summed gradients are thus twice the
// gradient of one batch of twice the size, which is the reference here.
TEST_CASE("train adds up the dense gradients of a period", "[train]") {
  const Lessons lessons;
  const auto change_by = [&](std::int64_t batch_size, int accumulate) {
    TrainOptions options{.optimizer = OptimizerType::exact_sgd,
                         .learning_rate = 0.02F,
                         .batch_size = batch_size,
                         .steps = 0,
                         .shuffle = false,
                         .accumulate = accumulate,
                         .checkpoint = lessons.folder / "m.h5",
                         .overwrite = true};
    const auto parameters = [&] {
      lessons.train_on(2, options);
      return Checkpoint(options.checkpoint).file().training()->values;
    };
    std::vector<float> change = parameters();
    options.steps = accumulate;
    std::ranges::transform(parameters(), change, change.begin(), std::minus());
    return change;
  };
  const std::vector<float> whole = change_by(62, 1);
  const std::vector<float> halves = change_by(31, 2);
  double error = 0, size = 0;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    error += std::abs(halves[i] - 2 * whole[i]);
    size += std::abs(halves[i]);
  }
  CHECK(error < 1e-3 * size);
}

TEST_CASE("accumulation trains alike under any schedule and ranks, and through checkpoints",
          "[train][threads]") {
  const Lessons lessons;
  TrainOptions options{.epochs = 2, .schedule = "accumulate"};
  const TrainResult unbroken = lessons.train_on(2, options);
  REQUIRE(unbroken.loss.size() == 20);
  CHECK(lessons.train_on(1, options).loss.back() == Approx(unbroken.loss.back()).margin(1e-3));
  // Each epoch of 10 steps has periods of 4, 4 and 2.
  CHECK(unbroken.collective_bytes.all_reduce ==
        Approx(0.3 * 2 * 4 * static_cast<double>(unbroken.dense_parameters)));

  options.schedule = GENERATE("sparse-dist-lite", "prefetch", "fused", "semi-sync");
  options.accumulate = 4;
  options.steps = 13;
  options.checkpoint = lessons.folder / "m.h5";
  options.checkpoint_every = 3;
  CHECK(contains(joined(lessons.train_on(2, options).notes), "went on to step 14"));
  options.steps.reset();
  options.resume = options.checkpoint;
  const TrainResult resumed = lessons.train_on(2, options);
  CHECK(resumed.weights_digest == unbroken.weights_digest);
  CHECK(resumed.loss == std::vector(unbroken.loss.begin() + 14, unbroken.loss.end()));
}

TEST_CASE("an evaluation gives a checkpoint's loss, and changes no weight", "[train][threads]") {
  const Lessons lessons;
  TrainOptions options{
      .tables = {.module = GENERATE(Module::dense, Module::kv, Module::mch, Module::hash)},
      .sharding = {.sharding = Sharding::row_wise},
      .steps = 4,
      .checkpoint = lessons.folder / "m.h5"};
  const TrainResult trained = lessons.train_on(2, options);
  options.steps.reset();
  options.resume = std::exchange(options.checkpoint, {});
  const double next_loss = lessons.train_on(2, options).loss.at(0);
  for (const char* schedule : {"eval", "eval-fused", "eval-lookup"}) {
    options.schedule = schedule;
    const TrainResult result = lessons.train_on(2, options);
    CHECK(result.weights_digest == trained.weights_digest);
    REQUIRE(result.loss.size() == 10);
    if (options.tables.module == Module::dense) CHECK(result.loss[4] == next_loss);
  }
}

TEST_CASE("a training checkpoint of version 1 resumes", "[train]") {
  const Scratch folder;
  const std::string command = "embsim train " + source_file("data/training_v1.csv").string() +
                              " --columns item --label click --dense price --dim 4 --bottom 2 "
                              "--top 2 --batch-size 2 --json";
  const nlohmann::json resumed =
      shell(folder, command + " --resume " + source_file("data/training_v1.h5").string()).json();
  CHECK((resumed["first_step"] == 2 && resumed["labels"] == "trace"));
  // The program that wrote the checkpoint had this loss in its next step.
  CHECK(resumed["loss"][0] == Approx(0.7466144));

  // The same samples, as a trace of version 1 and as a copy of that in the newest version.
  std::filesystem::copy(source_file("data/training_trace_v1.h5"), folder / "old.h5");
  shell(folder, "embsim trace import old.h5 -o new.h5 --json").json();
  for (const std::string trace : {"old.h5", "new.h5"}) {
    CHECK(shell(folder, "embsim train " + trace + " --bottom 2 --top 2 --json --resume " +
                            source_file("data/training_v1.h5").string())
              .json()["weights_digest"] == resumed["weights_digest"]);
  }
}

// With one table and no dense features, all that the model learns passes through the ReLUs at the
// bottom MLP's end. If they all turn off, the AUC is 0.5.
TEST_CASE("the default rate learns a lone table at any width and batch size", "[train]") {
  const Scratch folder;
  shell(folder,
        "embsim trace generate -o t.h5 --tables 1 --rows 100 --pooling 5 --batches 1 --json")
      .json();
  TraceReader trace(folder / "t.h5");
  const auto [dim, batch_size, bottom] =
      GENERATE(table<int, int, int>({{1, 8, 64}, {4, 8, 64}, {2, 32, 1024}, {16, 200, 64}}));
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    CAPTURE(dim, batch_size, bottom, seed);
    const TrainResult result = train(trace, {.tables = {.module = Module::kv, .dim = dim},
                                             .bottom = {bottom},
                                             .batch_size = batch_size,
                                             .stream = {.threads = 1, .seed = seed},
                                             .holdout = 0.2});
    CHECK(result.holdout.value_or(Quality()).auc > 0.75);
  }
}

TEST_CASE("at the default rate, wide tables with long bags train smoothly, and alike on 4 ranks",
          "[train]") {
  const Lessons lessons;
  shell(
      lessons.folder,
      "embsim trace generate -o t.h5 --rows 2000 --batch-size 256 --batches 20 --zipf 1.05 --json")
      .json();
  const TrainResult alone = lessons.train_on(1, {});
  const TrainResult four = lessons.train_on(4, {.sharding = {.sharding = Sharding::row_wise}});
  CHECK(std::ranges::max(alone.loss) < 0.8);
  CHECK(alone.loss.back() < 0.65);
  for (std::size_t step = 0; step < alone.loss.size(); ++step)
    REQUIRE(four.loss.at(step) == Approx(alone.loss[step]).margin(1e-3));
}

TEST_CASE("SGD's default rate does not fall for wide tables", "[train]") {
  const Lessons lessons;
  shell(lessons.folder,
        "embsim trace generate -o t.h5 --rows 50 --dim 128 --batch-size 8 --batches 3 --json")
      .json();
  TrainOptions options;
  options.optimizer = OptimizerType::exact_sgd;
  const TrainResult by_default = lessons.train_on(1, options);
  options.learning_rate = 0.02F;
  CHECK(lessons.train_on(1, options).loss == by_default.loss);
}

TEST_CASE("training on the retail trace lowers the loss", "[train]") {
  const auto data = test_data();
  if (!data) return;
  const Scratch folder;
  const nlohmann::json result =
      shell(folder, "embsim train " + (*data / "online_retail").string() +
                        "/*.csv.gz --columns StockCode,CustomerID,Country --dim 16 --json --report "
                        "r.html --timeline t.json")
          .json();
  const std::vector<double> loss = result["loss"];
  CHECK((result["samples"] == 541'909 && result["labels"] == "teacher"));
  CHECK(std::reduce(loss.end() - 20, loss.end()) <
        0.85 * std::reduce(loss.begin(), loss.begin() + 20));
  CHECK(contains(read_file(folder / "t.json"), "exchange_gradients"));
}

TEST_CASE("train names what is wrong", "[train]") {
  const Lessons lessons;
  lessons.folder.write("ratings.csv", "item,rating\n1,5\n");
  lessons.folder.write("bad.toml", "[[table]]\nname = 't0'\nttl = 5");
  lessons.folder.write("narrow.toml", "[[table]]\nname = 't1'\ndim = 4");
  for (const auto& [options, complaint] : std::map<std::string, std::string>{
           {"ratings.csv --columns item --label rating", "sample 0: its label is 5"},
           {"t.h5 --model bad.toml", "bad.toml:3: ttl: is not a setting of a dense table"},
           {"t.h5 --model narrow.toml", "one width"},
           {"t.h5 --module kv --store rocksdb", "folder"},
           {"t.h5 --module kv --store resident --load-factor 0.1", "--load-factor: would change"},
           {"t.h5 --no-shuffle --shuffle-window 9", "--shuffle-window: has no effect"},
           {"t.h5 --epochs 0", "--epochs"},
           {"t.h5 --accumulate 0", "--accumulate"},
           {"t.h5 --schedule eval -o m.h5", "eval only evaluates"},
           {"t.h5 --module kv --postproc clamp", "onto a few rows"},
           {"t.h5 --resume bad.toml --timeline bad.toml", "bad.toml: is an input"},
           {"t.h5 --top 0", "--top"},
           {"t.h5 --checkpoint-every 2", "no file to write"},
           {"t.h5 -o t.h5", "t.h5"},
           {"t.h5 -o none/m.h5", "none/m.h5"},
           {"t.h5 --optimizer exact_sgd --learning-rate 1e20", "diverged"},
           {"t.h5 --resume " + source_file("data/checkpoint_v1.h5").string(), "no dense model"}}) {
    const Outcome outcome = shell(lessons.folder, "embsim train " + options);
    INFO(options << ": " << outcome.err);
    CHECK((outcome.status == 2 && contains(outcome.err, complaint)));
  }
}

}  // namespace
}  // namespace embsim::test
