#include <ctime>
#include <sstream>

#include "core/base/text.h"
#include "embsim/pipeline.h"
#include "runtime/pipeline/schedule.h"
#include "tests/support/program.h"

namespace embsim::test {
namespace {

using Json = nlohmann::json;

struct Workshop {
  Workshop() {
    run("trace generate -o t.h5 --tables 4 --rows 2000 --pooling 2 --batch-size 512 --batches 6 "
        "--zipf 1.3")
        .json();
  }
  Outcome run(const std::string& command) const {
    return shell(folder, "embsim " + command + " --json");
  }
  Json results(const std::string& options) const {
    return run("pipeline t.h5 --steps 5 " + options).json()["results"];
  }

  Scratch folder;
};

double us_of(const Json& result, const std::string& stage) {
  for (const Json& own : result["stages"]) {
    if (own["stage"] == stage) return own["us"];
  }
  return -1;
}

TEST_CASE("pipeline sets the schedules side by side, and their exposed times add up",
          "[pipeline]") {
  const Workshop shop;
  const Json results =
      shop.results("--ranks 4 --dense-us 2000,4000 --report r.html --timeline t.json");
  REQUIRE(results.size() == training_schedules().size());
  for (const Json& result : results) {
    double exposed = 0;
    for (const Json& stage : result["stages"]) exposed += stage["exposed_us"].get<double>();
    CHECK(result["step_us"] == Approx(exposed));
    CHECK((result["step_us"] > 6000 &&
           result["step_us"] <= 1.01 * results[0]["step_us"].get<double>()));
    CHECK(result["extra_bytes"] >= results[0]["extra_bytes"]);
    const bool is_stale =
        result["schedule"] == "semi-sync" || result["schedule"] == "staged-lookup";
    CHECK(result["hazards"].size() == (is_stale ? 1 : 0));
    CHECK(result["break_even_us"].is_null());
  }
  CHECK(results[1]["overlap"] > results[0]["overlap"]);
  CHECK(contains(read_file(shop.folder / "r.html"), "<title>backward of batch"));
  CHECK(Json::parse(read_file(shop.folder / "t.json"))["traceEvents"].size() > 1000);
}

TEST_CASE("weighted tables have their own collectives, and alone pay for weights", "[pipeline]") {
  const Workshop shop;
  std::string samples;
  for (int s = 0; s < 256; ++s) samples += fmt::format("1 0:{}:0.5 1:{}:2 1:3:1\n", s % 50, s % 7);
  shop.folder.write("ids.libffm", samples);
  const auto result = [&](const std::string& first, const std::string& second,
                          const std::string& options = "") {
    shop.folder.write(
        "tables.toml",
        fmt::format("[[table]]\nname = 'field0'\n{}\n[[table]]\nname = 'field1'\n{}\n", first,
                    second));
    return shop
        .run(
            "pipeline ids.libffm --tables tables.toml --batch-size 32 --ranks 2 --sharding rw "
            "--steps 4 --schedule base " +
            options)
        .json();
  };
  const Json all = result("", "");
  const Json none = result("weighted = false", "weighted = false");
  const Json second = result("weighted = false", "");
  const auto more_bytes = [&](const Json& own, const char* stage) {
    return own["collective_bytes"][stage].get<double>() -
           none["collective_bytes"][stage].get<double>();
  };
  CHECK(more_bytes(all, "exchange_ids") == 4 * 32 * 3);
  CHECK(more_bytes(second, "exchange_ids") == 4 * 32 * 2);
  CHECK(more_bytes(second, "exchange_sizes") == 8 * 4 * 2 * 2);
  CHECK(us_of(none["results"][0], "update") < us_of(all["results"][0], "update"));
  CHECK(result("weighted = true", "")["results"] == all["results"]);
  CHECK(result("weighted = false", "", "--postproc position_weights")["collective_bytes"] ==
        all["collective_bytes"]);
}

TEST_CASE("costs follow the cache, the optimizer, the hardware and the postprocs", "[pipeline]") {
  const Workshop shop;
  const auto time = [&](const std::string& stage, const std::string& options) {
    return us_of(shop.results("--schedule prefetch " + options)[0], stage);
  };
  CHECK(time("lookup", "--load-factor 0.01") > time("lookup", "--load-factor 1"));
  CHECK(time("update", "--optimizer adam") > time("update", "--optimizer exact_sgd"));
  CHECK(time("copy", "--hardware v100") > time("copy", "--hardware h100"));
  CHECK(time("lookup", "--postproc negatives=3") > time("lookup", ""));
  CHECK(time("exchange_output", "--ranks 3 --postproc truncate=1,deduplicate") <
        time("exchange_output", "--ranks 3"));
  CHECK(time("route", "--stage-us route=77") == 77);
  shop.run("plan t.h5 --budget 1GiB --ranks 2 -o plan.toml").json();
  CHECK(time("prefetch", "--plan plan.toml") == 0);

  const Json both = shop.results(
      "--schedule sparse-dist --dense-us 2000,4000 --stage-us postproc=900 --pipeline-postproc "
      "on,off");
  CHECK((us_of(both[0], "postproc") == 900 && us_of(both[1], "late_postproc") == 900));
  CHECK(both[0]["step_us"] < both[1]["step_us"]);
  CHECK(shop.run("pipeline t.h5 --schedule fused --postproc hash,hash,position_weights")
            .json()["notes"][0] ==
        R"(postproc "position_weights" runs in forward, since it has parameters)");
}

TEST_CASE("the network's rate is stated, and can be given or fitted", "[pipeline]") {
  const Workshop shop;
  const std::string job = "pipeline t.h5 --steps 5 --schedule base --ranks 4 --ranks-per-host 2 ";
  const Json assumed = shop.run(job).json();
  CHECK(contains(assumed["notes"].dump(), "50 GB/s to other hosts, which is an assumption"));
  const Json given = shop.run(job + "--network-gb-s 2").json();
  CHECK(contains(given["notes"].dump(), "has 2 GB/s to other hosts\""));
  CHECK(given["results"][0]["step_us"] > assumed["results"][0]["step_us"]);

  // Each of two hosts sends a gigabyte in half a second.
  const std::string header = "op_name,nccl_dtype,num_gpus,gpus_per_host,message_size,latency\n";
  shop.folder.write("two.csv",
                    header + "all_reduce,int8,2,1,1e9,500\nall_reduce,int8,2,1,8,0.03\n");
  CHECK(shop.run(job + "--nccl two.csv").json()["results"][0]["step_us"] ==
        Approx(given["results"][0]["step_us"].get<double>()).epsilon(0.03));
  // Times of one collective in one host leave the other collectives' curves as they are.
  shop.folder.write(
      "one.csv",
      "op_name,nccl_dtype,num_gpus,GPUs per "
      "host,message_size,latency\nall_reduce,int8,2,2,1e9,500\nall_reduce,int8,2,2,8,0.03\n");
  CHECK(us_of(shop.run(job + "--nccl one.csv").json()["results"][0], "exchange_output") ==
        us_of(assumed["results"][0], "exchange_output"));
  shop.folder.write("odd.csv", header + "all_reduce,int8,4,3,8,1\n");
  CHECK(shop.run(job + "--nccl odd.csv").status != 0);
}

TEST_CASE("backward hides all buckets of the all-reduce but the last, if it is long enough",
          "[pipeline]") {
  const Workshop shop;
  const auto reduce_us = [&](int buckets, const std::string& dense_us) {
    return us_of(shop.results("--schedule sparse-dist --ranks 4 --dense-us " + dense_us +
                              " --dense-parameters " + std::to_string(buckets * (25 << 18)))[0],
                 "all_reduce");
  };
  const double bucket_us = reduce_us(1, "1,4000");
  CHECK(reduce_us(4, "1,4000") == Approx(bucket_us));
  CHECK(reduce_us(4, "1,80") == Approx(4 * bucket_us - 60));
}

TEST_CASE("every schedule reduces data-parallel tables' gradients after their backward",
          "[pipeline]") {
  const Workshop shop;
  const std::string job =
      "--schedule sparse-dist,semi-sync --dense-us 2000,4000 "
      "--dense-parameters 1000 --ranks 4 --sharding dp ";
  for (const Json& result : shop.results(job)) {
    const Json& path = result["critical_path"];
    const auto late =
        std::ranges::find(path, "late_all_reduce", [](const Json& step) { return step["stage"]; });
    REQUIRE(late != path.end());
    CHECK((*std::prev(late))["stage"] == "update");
    CHECK(us_of(result, "late_all_reduce") > 0);
  }
  CHECK(us_of(shop.results(job + "--stage-us all_reduce=9")[0], "late_all_reduce") == 0);
  CHECK(us_of(shop.results("--ranks 4")[0], "late_all_reduce") == -1);
}

TEST_CASE("a step has a range, which narrows as times are given", "[pipeline]") {
  const Workshop shop;
  const auto step = [&](const std::string& options) {
    return shop.results("--schedule sparse-dist --ranks 4 --ranks-per-host 2 " + options)[0];
  };
  const auto width = [](const Json& of) {
    return of["step_high_us"].get<double>() - of["step_low_us"].get<double>();
  };
  const Json assumed = step("--dense-parameters 100000000");
  CHECK((assumed["step_low_us"] < assumed["step_us"] &&
         assumed["step_us"] < assumed["step_high_us"]));
  CHECK(contains(assumed["assumptions"].dump(), "dense time"));
  const Json& first = assumed["assumptions"][0];
  CHECK((first["name"] == "network" && width(first) < width(assumed)));
  CHECK(width(step("--dense-parameters 100000000 --network-gb-s 50")) < width(assumed) / 2);

  std::string all_given = "--dense-us 20000,40000 --stage-us ";
  for (const char* stage : {"exchange_output", "exchange_gradients", "all_reduce", "update",
                            "optimizer", "zero_grad", "route", "regroup"})
    all_given += std::string(stage) + "=500,";
  const Json given = step(all_given + "lookup=500");
  CHECK((width(given) < 200 && given["assumptions"].empty()));
  CHECK(contains(shell(shop.folder, "embsim pipeline t.h5").prose(),
                 "If one part of the cost model is off"));
}

TEST_CASE("an assumed dense model is stated, with the time from which all is hidden",
          "[pipeline]") {
  const Workshop shop;
  const std::string options = "--schedule prefetch --stage-us prefetch=9000 ";
  CHECK(contains(shell(shop.folder, "embsim pipeline t.h5").prose(), "backward, a guess"));
  const double even = shop.results(options)[0]["break_even_us"];
  const auto beside = [&](double dense) {
    return shop.results(options + "--dense-us " + std::to_string(dense / 3) + "," +
                        std::to_string(2 * dense / 3))[0]["step_us"]
               .get<double>() -
           dense;
  };
  CHECK(beside(even) - beside(10 * even) < 0.01 * (even + beside(even)));
  CHECK(beside(even / 2) - beside(10 * even) > 0.01 * (even / 2 + beside(even / 2)));
}

TEST_CASE("accumulation applies to every training schedule, and times stay those of one batch",
          "[pipeline]") {
  const Workshop shop;
  const std::string command = "pipeline t.h5 --ranks 4 --dense-us 2000,4000 --accumulate ";
  const Json each = shop.run(command + "1").json();
  const Json eighth = shop.run(command + "8").json();
  CHECK(eighth["collective_bytes"]["all_reduce"] ==
        each["collective_bytes"]["all_reduce"].get<double>() / 8);
  for (std::size_t s = 0; const Json& result : eighth["results"]) {
    const Json& plain = each["results"][s++];
    CHECK((result["step_us"] > 6000 && result["step_us"] < plain["step_us"]));
    CHECK(us_of(result, "optimizer") == Approx(us_of(plain, "optimizer") / 8));
    CHECK(us_of(result, "update") == Approx(us_of(plain, "update")).epsilon(0.01));
  }
}

TEST_CASE("an evaluation is compared only with other evaluations", "[pipeline]") {
  const Workshop shop;
  const std::string text =
      shell(shop.folder, "embsim pipeline t.h5 --schedule eval,base --dense-us 2000,4000").prose();
  INFO(text);
  CHECK(contains(text, "The critical path of base is"));
  CHECK(contains(text, "The critical path of eval is"));
  CHECK(text.starts_with("The schedule base takes"));
  CHECK_FALSE((contains(text, "+") || contains(text, "leaves out")));

  const Json alone =
      shop.run("pipeline t.h5 --ranks 2 --schedule eval --stage-us forward=900").json();
  CHECK((alone["collective_bytes"]["exchange_gradients"] == 0 &&
         alone["results"][0]["step_us"] < 1800));
  // All of an evaluation's dense time is forward's, so this copy is hidden from 9,000 us on.
  CHECK(shop.results("--schedule eval-lookup --stage-us copy=9000")[0]["break_even_us"] ==
        Approx(9000).epsilon(0.05));
}

TEST_CASE("the tables of all schedules fit in 100 columns", "[pipeline]") {
  const Workshop shop;
  std::istringstream text(
      shell(shop.folder, "embsim pipeline t.h5 --steps 1 --pipeline-postproc on,off").out);
  std::string headers;
  for (std::string line; std::getline(text, line);) {
    CHECK(line.size() <= 100);
    if (line.starts_with("stage  ")) headers += line;
  }
  for (const std::string& name : training_schedules())
    CHECK(contains(headers, " " + name + " (off)"));
}

TEST_CASE("a user's schedule with a hazard is simulated, and fails the command", "[pipeline]") {
  const Workshop shop;
  const Outcome outcome = shell(
      shop.folder,
      R"(embsim pipeline --print-schedule prefetch | sed 's/, await = ."update-2".//' > mine.toml && embsim pipeline t.h5 --schedule mine.toml --json)");
  CHECK(outcome.status == 1);
  const Json hazard = Json::parse(outcome.out)["results"][0]["hazards"].at(0);
  CHECK(hazard["kind"] == "unordered");
  CHECK(hazard["first"] == Json{{"stage", "update"}, {"batch", 0}});
  CHECK(hazard["second"] == Json{{"stage", "prefetch"}, {"batch", 2}});
  CHECK(us_of(shop.results("--schedule " + source_file("data/schedule_v1.toml").string())[0],
              "measure") == 50);
}

TEST_CASE("pipeline runs the schedules for real, and measures this machine", "[pipeline]") {
  const Workshop shop;
  for (const Json& result : shop.results("--run --dense-us 300,600 --postproc hash,deduplicate"))
    CHECK((result["measured_step_us"] > 100 && us_of(result, "update") > 0));
  for (const Json& result : shop.results("--run --dense-us 300,600 --schedule eval,eval-lookup"))
    CHECK((result["measured_step_us"] > 0 && us_of(result, "lookup") > 0 &&
           us_of(result, "update") < 0));
  REQUIRE(
      shell(shop.folder, "embsim pipeline --hardware here --print-hardware > here.toml").status ==
      0);
  CHECK(us_of(shop.results("--hardware here.toml")[0], "lookup") > 0);
}

TEST_CASE("pipeline names what is wrong", "[pipeline]") {
  const Workshop shop;
  for (const auto& [options, complaint] :
       std::map<std::string, std::string>{{"--schedule fast", "--schedule: \"fast\" is not known"},
                                          {"--schedule none.toml", "none.toml"},
                                          {"--hardware x900", "choose from v100"},
                                          {"--dense-us 5", "needs two times"},
                                          {"--dense-us -1,2", "the time of forward"},
                                          {"--stage-us forward=1", "by half"},
                                          {"--stage-us copi=1", "is not known"},
                                          {"--stage-us copy", "not a name and a number"},
                                          {"--postproc truncate", "needs a number"},
                                          {"--postproc deduplicate,hash", "must come last"},
                                          {"--steps 0", "--steps"},
                                          {"--accumulate 0", "--accumulate: 0 is out of range"},
                                          {"--load-factor 0", "load"},
                                          {"--run --ranks 2", "one rank"},
                                          {"--plan p --load-factor 1", "--sharding FILE"},
                                          {"--timeline t.h5", "t.h5"}}) {
    const Outcome outcome = shop.run("pipeline t.h5 " + options);
    INFO(options << ": " << outcome.err);
    CHECK((outcome.status == 2 && contains(outcome.err, complaint)));
  }
}

// The trace is tiny, so that its replay, which takes both alike, hides nothing.
TEST_CASE("1,024 ranks simulate in under 10 times the time of 128", "[.][timed]") {
  const Scratch folder;
  shell(folder,
        "embsim trace generate -o t.h5 --tables 2 --rows 10000 --pooling 1 --batch-size 1024 "
        "--batches 4 --json")
      .json();
  TraceReader trace(folder / "t.h5");
  std::map<int, double> least{{128, 1e99}, {1024, 1e99}};
  for (int round = 0; round < 5; ++round) {
    for (auto& [ranks, time] : least) {
      const std::clock_t start = std::clock();
      pipeline(trace, {.schedules = {"prefetch"},
                       .sharding = {ranks, Sharding::row_wise},
                       .stage_us = {{"forward", 2000}, {"backward", 4000}},
                       .stream = {.threads = 1}});
      time = std::min(time, static_cast<double>(std::clock() - start));
    }
  }
  CHECK(least[1024] < 10 * least[128]);
}

}  // namespace
}  // namespace embsim::test
