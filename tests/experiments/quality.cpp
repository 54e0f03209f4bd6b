#include <cmath>
#include <sstream>

#include "embsim/train.h"
#include "runtime/tables/checkpoint/reader.h"
#include "tests/support/program.h"
#include "tests/support/ranks.h"

namespace embsim::test {
namespace {

using Json = nlohmann::json;

/// 310 samples in batches of 31, of two tables with `rows` ids each.
class Course {
 public:
  explicit Course(int rows = 300) {
    run("trace generate -o t.h5 --tables 2 --dim 8 --pooling 1 --batch-size 31 --batches 10 "
        "--zipf 1.1 --rows " +
        std::to_string(rows));
  }

  Json run(const std::string& command) const {
    return shell(folder, "embsim " + command + " --threads 1 --json").json();
  }
  std::string error_of(const std::string& command) const {
    return shell(folder, "embsim " + command).err;
  }

  TrainResult train_on(int ranks, TrainOptions options) const {
    options.stream.threads = 1;
    const auto job = [&](Communicator& own) {
      TraceReader trace(folder / "t.h5");
      return train(trace, options, own);
    };
    return ThreadRanks::run(ranks, job).back();
  }

  Scratch folder;
};

struct Line {
  std::int64_t sample = 0;
  double label = 0;
  double prediction = 0;
};

std::vector<Line> read_predictions(const std::filesystem::path& path) {
  std::istringstream text(read_file(path));
  std::string header;
  text >> header;
  std::vector<Line> lines;
  char comma = 0;
  for (Line line; text >> line.sample >> comma >> line.label >> comma >> line.prediction;)
    lines.push_back(line);
  return lines;
}

TEST_CASE("a holdout's figures follow their definitions, with ties", "[quality]") {
  const Course course(/*rows=*/4);
  const std::filesystem::path file = course.folder / "p.csv";
  TrainOptions options{.batch_size = GENERATE(2, 38, 1000), .holdout = 0.25, .predictions = file};
  options.uneven_end = UnevenEnd::stop_together;
  const Quality quality = course.train_on(GENERATE(1, 3), options).holdout.value_or(Quality());
  const std::vector<Line> lines = read_predictions(file);
  REQUIRE(lines.size() == 78);
  double in_order = 0;
  double ties = 0;
  double pairs = 0;
  double loss = 0;
  double mean = 0;
  for (std::int64_t next = 232; const Line& one : lines) {
    CHECK(one.sample == next++);
    loss -= std::log(one.label == 1 ? one.prediction : 1 - one.prediction) / 78;
    mean += one.label / 78;
    for (const Line& other : lines) {
      if (one.label <= other.label) continue;
      pairs += 1;
      in_order += one.prediction > other.prediction ? 1 : 0;
      ties += one.prediction == other.prediction ? 1 : 0;
    }
  }
  CHECK(ties > 0);
  CHECK(quality.auc.value_or(-1) == Approx((in_order + ties / 2) / pairs).epsilon(1e-12));
  CHECK(quality.log_loss == Approx(loss).epsilon(1e-12));
  const double baseline = -mean * std::log(mean) - (1 - mean) * std::log(1 - mean);
  CHECK(quality.normalized_entropy.value_or(-1) == Approx(loss / baseline).epsilon(1e-12));
}

TEST_CASE("scoring a holdout changes nothing, and agrees across ranks and a resume", "[quality]") {
  const Course course;
  TrainOptions options{
      .tables = {.module = GENERATE(Module::dense, Module::kv, Module::mch, Module::hash)},
      .learning_rate = 0.005F,
      .shuffle = false};
  if (GENERATE(false, true)) {
    options.postprocs = {"negatives=1", "position_weights", "deduplicate"};
    options.tables.load_factor = 0.2;
    options.schedule = "prefetch";
  }
  options.steps = 8;
  const std::string unscored = course.train_on(1, options).weights_digest;
  options.steps.reset();
  options.holdout = 0.2;
  const TrainResult whole = course.train_on(1, options);
  CHECK(whole.samples == 248);
  CHECK(whole.weights_digest == unscored);

  const auto loss_of = [](const TrainResult& result) {
    return result.holdout.value_or(Quality()).log_loss;
  };
  REQUIRE(loss_of(whole) > 0);
  for (const Sharding sharding : {Sharding::table_wise, Sharding::row_wise}) {
    options.sharding.sharding = sharding;
    CHECK(loss_of(course.train_on(3, options)) == Approx(loss_of(whole)).margin(1e-4));
  }
  options.sharding = {};
  options.steps = 3;
  options.checkpoint = course.folder / "m.h5";
  course.train_on(1, options);
  options.steps.reset();
  options.resume = options.checkpoint;
  CHECK(loss_of(course.train_on(1, options)) == loss_of(whole));
}

TEST_CASE("a holdout of one class has only a log loss, and bad ones are refused", "[quality]") {
  const Course course;
  const Json one = course.run("train t.h5 --holdout 0.003 -o m.h5");
  CHECK(one["holdout"]["samples"] == 1);
  CHECK(one["holdout"]["auc"].is_null());
  CHECK(one["holdout"]["log_loss"] > 0);
  CHECK(contains(one["notes"].dump(), "need both classes"));
  CHECK(contains(course.error_of("train t.h5 --holdout 1"), "leaves no sample to train on"));
  CHECK(contains(course.error_of("train t.h5 --holdout 0.001"), "keeps back no sample"));
  CHECK(contains(course.error_of("train t.h5 --predictions p.csv"), "add --holdout"));
  CHECK(contains(course.error_of("train t.h5 --resume m.h5 --holdout 0.5"), "its --holdout is"));
}

TEST_CASE("a threshold turns ratings into labels", "[quality]") {
  const Course course;
  shell(course.folder, R"(printf 'user_id,rating\n1,5\n2,1\n1,4\n2,3.5\n1,2\n2,5\n' >r.csv)");
  CHECK(contains(course.error_of("train r.csv"), "pass --label-threshold"));
  course.run("train r.csv --label-threshold 4 --holdout 0.7 --predictions p.csv");
  std::vector<double> labels;
  for (const Line& line : read_predictions(course.folder / "p.csv")) labels.push_back(line.label);
  CHECK(labels == std::vector<double>{1, 0, 0, 1});
  CHECK(contains(course.error_of("train t.h5 --label-threshold 4"), "come from a teacher"));
}

TEST_CASE("modulo trains as a trace that was imported by modulo does", "[quality]") {
  const Course course;
  shell(course.folder, R"(printf 'user_id,label\n-3,1\n9000000000,0\n11,1\n4,0\n' >r.csv)");
  const auto digest = [&](const std::string& options) {
    return course.run("train r.csv --postproc negatives=1 " + options)["weights_digest"];
  };
  CHECK(digest("--module modulo --slots 7") == digest("--ids modulo --rows 7"));
  CHECK(digest("--slots 7") == digest("--ids modulo --rows 7"));
  CHECK(course.run("train r.csv --slots 7")["tables"][0]["module"] == "modulo");
}

TEST_CASE("slots limit a key-value table over all ranks, but not beside a map", "[quality]") {
  const Course course;
  TrainOptions options{.tables = {.module = Module::kv, .slots = 12},
                       .sharding = {.sharding = Sharding::row_wise},
                       .checkpoint = course.folder / "m.h5",
                       .overwrite = true};
  const auto rows_kept = [&](int ranks) {
    course.train_on(ranks, options);
    return Checkpoint(options.checkpoint).file().table("t0").rows_of({}).count;
  };
  CHECK(rows_kept(1) == 12);
  CHECK(rows_kept(3) == 12);
  shell(course.folder, R"(echo 'table = [{name = "t1", module = "hash"}]' >m.toml)");
  options.model = course.folder / "m.toml";
  CHECK(rows_kept(1) > 12);
}

TEST_CASE("zch trains the very configuration that it simulates", "[quality][zch]") {
  const Course course;
  const auto agrees = [&](const std::string& module, const std::string& options,
                          const std::string& keys) {
    CAPTURE(module, options);
    shell(course.folder,
          fmt::format(R"(echo 'table = [{{name = "t0"{0}}}, {{name = "t1"{0}}}]' >m.toml)", keys));
    const std::string common = " t.h5 --slots 16 --holdout 0.3 --module " + module;
    const Json trained = course.run(
        "train" + common + " --model m.toml --no-shuffle --optimizer exact_row_wise_adagrad");
    CHECK(course.run("zch" + common + " --train " + options)["results"][0]["holdout"] ==
          trained["holdout"]);
  };
  agrees("modulo", "--ranks 2", "");
  agrees("kv", "", "");
  agrees("kv", "--kv-eviction age --ttl 1", R"(, kv_eviction = "age", ttl = 1)");
  agrees("hash", "--ranks 2 --max-probe 2", ", buckets = 2, max_probe = 2");
  agrees("mch", "--eviction-interval 3", ", eviction_interval = 3, history_size = 0");
  const Json sharded = course.run("zch t.h5 --slots 16 --module kv --ranks 2 --train");
  CHECK(sharded["results"][0]["holdout"].is_null());
  CHECK(contains(sharded["warnings"].dump(), "it is not trained"));
  CHECK(contains(course.error_of("zch t.h5 --slots 16 --holdout 0.1"), "add --train"));
}

TEST_CASE("infer gives train's holdout with the saved rows, and another with quantised ones",
          "[quality][infer]") {
  const Course course(/*rows=*/20);
  const std::string tables = GENERATE("", "--module modulo --slots 7", "--module kv",
                                      "--module mch --slots 9", "--module hash --slots 9");
  const std::string chain =
      GENERATE("", " --postproc hash,negatives=1,position_weights,deduplicate");
  CAPTURE(tables, chain);
  const Json trained =
      course.run("train t.h5 --holdout 0.25 --seed 5 --top 9,5 -o m.h5 " + tables + chain);
  const double loss = trained["holdout"]["log_loss"];
  const Json served = course.run("infer m.h5 t.h5 --holdout 0.25 --bits 2 --shards 2");
  CHECK(served["quality"]["samples"] == 78);
  CHECK(served["saved_quality"]["log_loss"].get<double>() == Approx(loss).margin(1e-6));
  CHECK(served["quality"]["log_loss"].get<double>() != Approx(loss).margin(1e-6).epsilon(0));
}

TEST_CASE("infer serves only the tables of a model that does not fit the trace",
          "[quality][infer]") {
  const Course course;
  course.run("train t.h5 -o m.h5");
  course.run("trace generate -o u.h5 --tables 1 --rows 300 --batch-size 4 --batches 1");
  const Json served = course.run("infer m.h5 u.h5");
  CHECK(served["quality"].is_null());
  CHECK(contains(served["warnings"].dump(), "only the tables are served"));
  CHECK(course.run("infer m.h5 t.h5 --tables-only")["quality"].is_null());
}

}  // namespace
}  // namespace embsim::test
