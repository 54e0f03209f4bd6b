#include <algorithm>
#include <cmath>
#include <set>

#include "check/registry.h"
#include "check/timing/arena.h"
#include "core/base/text.h"
#include "core/portable/random.h"
#include "core/staging.h"
#include "experiments/benchmarks/compare.h"
#include "experiments/benchmarks/suite.h"
#include "sim/policies/cache_policy.h"
#include "tests/support/program.h"

// Nothing here depends on how fast this machine is. long.cpp times real builds.

namespace embsim::test {
namespace {

using Json = nlohmann::json;
using enum Change::Verdict;

TEST_CASE("intervals agree with the tables of Student's t", "[bench]") {
  const Interval one = mean_interval(trimmed_mean({1, 2, 3, 4, 5}));
  CHECK(one.estimate == 3);
  CHECK(std::abs(one.high - 3 - 4.604 * std::sqrt(0.5)) < 1e-3);
  const Interval two =
      difference_interval(trimmed_mean({1, 2, 3, 4, 5}), trimmed_mean({11, 12, 13, 14, 15}));
  CHECK(std::abs(two.low - (10 - 3.355)) < 1e-3);
  CHECK(difference_interval(trimmed_mean({1, 1}), trimmed_mean({3, 3})).low == 2);
  const Interval single = difference_interval(trimmed_mean({1, 2, 3, 4, 5}), trimmed_mean({3}));
  CHECK(std::abs(single.high - 4.604 * std::sqrt(2.5 * (1 + 0.2))) < 1e-3);
  // The winsorized values are 2, 2, 3, 4, 5, 6 and 6, whose squared deviations add up to 18.
  const Interval trimmed = mean_interval(trimmed_mean({-50, 2, 3, 4, 5, 6, 900}));
  CHECK(std::abs(trimmed.high - 4 - 4.604 * std::sqrt(18.0 / (5 * 4))) < 1e-3);
  CHECK(quantile({4, 1, 3, 2, 5, 6}, 0.25) == 2.25);
}

TEST_CASE("taking turns sees 15% through a simulated machine that swings by 40%", "[bench]") {
  const double factor = GENERATE(1.0, 1.15, 0.8);
  Random random(1);
  double mood = 1;
  const auto build = [&](double seconds) {
    return BuildUnderTest{{"a"}, [&, seconds](const std::string& /*name*/) {
                            return [&, own = seconds * (1 + 0.05 * random.signed_unit())] {
                              if (random.chance(0.1)) mood = 1 + 0.4 * random.uniform();
                              return own * mood * (1 + 0.1 * random.uniform());
                            };
                          }};
  };
  std::map<Change::Verdict, int> verdicts;
  for (int trial = 0; trial < 1000; ++trial) {
    ++verdicts[compare_builds(build(1), build(factor), {}).changes.at(0).verdict];
  }
  CHECK(verdicts[factor == 1 ? ok : factor > 1 ? slower : faster] > (factor < 1 ? 800 : 980));
  CHECK((factor > 1 || verdicts[slower] == 0));
}

TEST_CASE("stored results show a slowdown, unless the machine's own explains it", "[bench]") {
  const Scratch folder;
  const Json stored = Json::parse(read_file(source_file("data/bench_v1.json")));
  const auto compare = [&](double code, double machine, const std::string& options = "") {
    Json later = stored;
    for (Json& run : later["benchmarks"])
      run["real_time"] = run["real_time"].get<double>() * code * machine;
    for (Json& rate : later["context"]["limits"]["memory_bytes_per_second"])
      rate = rate.get<double>() / machine;
    folder.write("a.json", stored.dump());
    folder.write("b.json", later.dump());
    return shell(folder, "embsim bench compare a.json b.json " + options);
  };
  const Json same = compare(1, 1, "--json").json()["changes"][0];
  CHECK(same["verdict"] == "ok");
  CHECK((same["low"] < 0 && same["change"] == 0 && same["high"] > 0));

  const Outcome slow = compare(1.15, 1);
  CHECK(slow.status == 1);
  CHECK(contains(slow.out, "+15.0%"));
  CHECK(contains(slow.out, "SLOWER"));
  CHECK(compare(1.15, 1, "--threshold 0.25").status == 0);
  CHECK(compare(0.8, 1, "--json").json()["changes"][0]["verdict"] == "faster");
  CHECK(compare(1, 1.4).status == 3);
  CHECK(compare(1.15, 1.4).status == 1);
  CHECK(contains(compare(1, 0.4, "--json").prose(), "own times fell by up to 60%"));
}

/// A document of Google Benchmark's. Each entry is a repetition of "a", unless it says otherwise.
std::string google_file(const std::vector<std::string>& entries) {
  std::vector<std::string> objects;
  for (const std::string& entry : entries) {
    objects.push_back(
        R"({"name": "a", "run_name": "a", "run_type": "iteration", "time_unit": "ns", )" + entry +
        "}");
  }
  return R"({"context": {"num_cpus": 2}, "benchmarks": [)" + joined(objects, ",\n") + "]}\n";
}

std::string repetitions(const std::vector<double>& times) {
  std::vector<std::string> entries;
  for (const double time : times) entries.push_back(fmt::format(R"("real_time": {})", time));
  return google_file(entries);
}

std::string statistic(const char* name, const std::string& rest) {
  return fmt::format(R"("name": "a_{0}", "run_type": "aggregate", "aggregate_name": "{0}", {1})",
                     name, rest);
}

Outcome compare_texts(const std::string& before, const std::string& after,
                      const std::string& options = "") {
  const Scratch folder;
  folder.write("a.json", before);
  folder.write("b.json", after);
  return shell(folder, "embsim bench compare a.json b.json " + options);
}

TEST_CASE("a slowdown of 50% that noise leaves unclear does not pass", "[bench]") {
  const std::string before = repetitions({80, 100, 125});
  const std::string after = repetitions({120, 150, 187.5});
  const Outcome outcome = compare_texts(before, after, "--json");
  CHECK(outcome.status == 3);
  const Json result = Json::parse(outcome.out);
  CHECK(result["changes"][0]["verdict"] == "unclear");
  CHECK(std::abs(result["changes"][0]["change"].get<double>() - 0.5) < 1e-9);
  CHECK((result["passed"] == false && result["regressed"] == false));
  CHECK(contains(compare_texts(before, after).prose(), "does not pass"));
}

TEST_CASE("two builds are timed for longer while the verdict is unclear", "[bench]") {
  const auto compare = [](double factor, int most_rounds) {
    const auto build = [](double seconds, double swing) {
      return BuildUnderTest{{"a"}, [=, round = 0](const std::string& /*name*/) mutable {
                              return [own = seconds * std::pow(swing, ++round % 3 - 1)] {
                                return own;
                              };
                            }};
    };
    return compare_builds(build(1, 1), build(factor, factor == 1 ? 1.1 : 1.6),
                          {.most_rounds = most_rounds});
  };
  for (const double factor : {1.0, 1.5}) {
    CHECK_FALSE(compare(factor, 6).passed());
    const Change change = compare(factor, CompareOptions().most_rounds).changes.at(0);
    CHECK(change.verdict == (factor == 1 ? ok : slower));
    CHECK(change.rounds > (factor == 1 ? 30 : 6));
  }
}

TEST_CASE("simulated noise seldom fails equal speeds, or passes a slowdown", "[bench]") {
  const double deviation = GENERATE(0.01, 0.02, 0.05, 0.1);
  const double factor = GENERATE(1.0, 1.15, 1.5);
  Random random(1);
  // Noise is normal in the logarithm, and a disturbance adds 10% to 60% to one round in twenty.
  const auto draw = [&](double seconds) {
    double normal = 0;
    for (int term = 0; term < 12; ++term) normal += random.uniform() - 0.5;
    return seconds * std::exp(deviation * normal) *
           (random.chance(0.05) ? 1.1 + 0.5 * random.uniform() : 1);
  };
  const auto build = [&](double seconds) {
    return BuildUnderTest{{"a"}, [&, seconds](const std::string& /*name*/) {
                            return [own = draw(seconds)] { return own; };
                          }};
  };
  const auto file = [&](double seconds, std::optional<int> rounds) {
    std::vector<double> times;
    while (rounds ? std::ssize(times) < *rounds : needs_more_rounds(times))
      times.push_back(draw(seconds));
    return StoredResult{.timings = {{"a", times, plain_mean(times)}}};
  };
  constexpr int kTrials = 1000;
  const auto share_passed = [&](const std::string& method, const auto& compare) {
    int passed = 0;
    int regressed = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      const BenchComparison comparison = compare();
      passed += comparison.passed() ? 1 : 0;
      regressed += comparison.regressed() ? 1 : 0;
    }
    INFO(fmt::format("{}, noise {}, factor {}: {} passed and {} regressed", method, deviation,
                     factor, passed, regressed));
    CHECK((factor == 1 ? regressed : passed) <= (factor == 1.5 ? 0 : kTrials / 200));
    return static_cast<double>(passed) / kTrials;
  };
  const double builds =
      share_passed("builds", [&] { return compare_builds(build(1), build(factor), {}); });
  share_passed("7 rounds", [&] { return compare_results(file(1, 7), file(factor, 7), {}); });
  const double files =
      share_passed("20 rounds", [&] { return compare_results(file(1, 20), file(factor, 20), {}); });
  const double by_default = share_passed(
      "default rounds", [&] { return compare_results(file(1, {}), file(factor, {}), {}); });
  if (factor > 1) return;
  CHECK((deviation > 0.02 || by_default > 0.995));
  CHECK(builds >= (deviation < 0.1 ? 0.99 : 0.7));
  CHECK((deviation > 0.02 || files > 0.98));
}

TEST_CASE("Google Benchmark's files are read in each form that they take", "[bench]") {
  const std::string plain = repetitions({199, 200, 201});
  const auto [form, text, rounds] = GENERATE_COPY(table<std::string, std::string, int>({
      {"repetitions", plain, 3},
      {"no repetitions", repetitions({200}), 1},
      {"another unit", google_file({R"("real_time": 2e-4, "time_unit": "ms")"}), 1},
      {"text around it", "{x} Running ./b\nLoad: 1\n" + plain + "done {1}\n", 3},
      {"appended runs", repetitions({199}) + "again\n" + repetitions({200, 201}), 3},
      {"odd counters",
       google_file({R"("real_time": 200, "label": "\"} NaN", "x": NaN, "y": -Infinity, "z": -nan,
                       "threads": 1, "threads": 8.0, "skipped": 1.0)"}),
       1},
      {"statistics alone",
       google_file({statistic("mean", R"("real_time": 200)"),
                    statistic("stddev", R"("real_time": 1, "repetitions": 0, "iterations": 4)"),
                    statistic("cv", R"("real_time": NaN)"),
                    statistic("BigO", R"("real_coefficient": 3, "big_o": "N")"),
                    statistic("RMS", R"("rms": 0.1)")}),
       4},
      {"an early release's statistics",
       R"({"benchmarks": [{"name": "a_mean", "real_time": 200}, {"name": "a_stddev", "real_time": 1},
                          {"name": "b_BigO"}, {"name": "b_RMS"}]})",
       2},
      {"namesakes",
       google_file(
           {R"("real_time": 9, "family_index": 1)", R"("real_time": 200, "family_index": 0)"}),
       1},
  }));
  const Outcome outcome = compare_texts(repetitions({99, 100, 100, 100, 101}), text, "--json");
  INFO(form << outcome.err);
  REQUIRE(outcome.status == 1);
  const Json changes = Json::parse(outcome.out)["changes"];
  REQUIRE(changes.size() == 1);
  CHECK(std::abs(changes[0]["seconds_after"].get<double>() / 200e-9 - 1) < 1e-9);
  CHECK(std::abs(changes[0]["change"].get<double>() - 1) < 1e-3);
  CHECK(changes[0]["low"] < changes[0]["change"]);
  CHECK(changes[0]["rounds"] == rounds);
}

TEST_CASE("a benchmark that had a time and now has none does not pass", "[bench]") {
  const auto with_b = [](const std::string& rest) {
    return google_file({R"("real_time": 5)", R"("name": "b", "run_name": "b", )" + rest});
  };
  const std::string good = with_b(R"("real_time": 7)");
  const std::string broken =
      with_b(R"("real_time": 0, "error_occurred": true, "error_message": "no memory")");
  const Outcome failure = compare_texts(good, broken, "--allow-missing");
  CHECK((failure.status == 1 && contains(failure.out, "FAILED")));
  CHECK(contains(failure.prose(), R"(in the second, b failed with "no memory")"));
  CHECK(compare_texts(broken, good, "--noise 0").status == 0);
  CHECK(compare_texts(good, broken, "--noise 0 --filter a").status == 0);
  const std::string skipped =
      with_b(R"("real_time": 0, "skipped": true, "skip_message": "no GPU")");
  CHECK(contains(compare_texts(good, skipped).prose(), R"(b was skipped with "no GPU")"));
  const std::string absent = repetitions({5});
  for (const std::string& lacking : {skipped, absent, with_b(R"("real_time": 0)")}) {
    const Outcome outcome = compare_texts(good, lacking, "--noise 0");
    CHECK((outcome.status == 3 && contains(outcome.out, "--allow-missing")));
    const Json allowed = compare_texts(good, lacking, "--noise 0 --allow-missing --json").json();
    CHECK(allowed["missing"] == Json::array({"b"}));
    CHECK(compare_texts(lacking, good, "--noise 0").status == 0);
  }
  CHECK(compare_texts(skipped, absent, "--noise 0").status == 0);
  const auto start = [](const std::string& /*name*/) { return [] { return 1.0; }; };
  CHECK_FALSE(compare_builds({{"a", "b"}, start}, {{"a"}, start}, {}).passed());
  CHECK(compare_builds({{"a"}, start}, {{"a", "b"}, start}, {}).passed());
  CHECK(compare_texts(good, skipped, "--filter b").status == 2);
  CHECK(contains(compare_texts(good, "log\n" + good.substr(0, good.size() - 3)).err,
                 "b.json: is not JSON: parse error at line 3"));
  const std::string deep = std::string(1'000'000, '[') + std::string(1'000'000, ']');
  CHECK(contains(compare_texts(good, with_b(R"("x": )" + deep + R"(, "y": 1)")).err,
                 "b.json: is nested too deeply"));
}

TEST_CASE("a repetition of 0 does not hide the others", "[bench]") {
  std::vector<double> times(20, 300);
  times[0] = 0;
  const Outcome outcome = compare_texts(repetitions({100, 100, 100}), repetitions(times));
  CHECK((outcome.status == 1 && contains(outcome.prose(), "without 1 round whose time is 0")));
}

TEST_CASE("single times pass only if the noise is given", "[bench]") {
  const auto [time, options, verdict, status] =
      GENERATE(table<double, std::string, std::string, int>({
          {100, "", "unclear", 3},
          {106, "", "slower", 1},
          {90, "", "faster", 0},
          {104, "--noise 0", "ok", 0},
          {102, "--noise 0.02", "ok", 0},
          {104, "--noise 0.02", "unclear", 3},
          {106, "--noise 0.02", "unclear", 3},
          {108, "--noise 0.02", "slower", 1},
      }));
  const Outcome outcome =
      compare_texts(repetitions({100}), repetitions({time}), options + " --json");
  const Json result = Json::parse(outcome.out);
  CHECK(outcome.status == status);
  CHECK(result["changes"][0]["verdict"] == verdict);
  CHECK(result["changes"][0]["high"].is_null() == options.empty());
  CHECK(result["warnings"].size() == (options.empty() ? 1U : 0U));
  if (time != 100) return;
  const std::string advice = compare_texts(repetitions({100}), repetitions({100})).out;
  CHECK((contains(advice, "--benchmark_repetitions") && contains(advice, "--noise")));
  CHECK(compare_texts(repetitions({100}), repetitions({100}), "--noise=-0.5").status == 2);
}

TEST_CASE("statistics alone are compared by their means, however skewed", "[bench]") {
  const auto skewed = [](int count) {
    return google_file(
        {statistic("mean", R"("real_time": 150)"), statistic("median", R"("real_time": 110)"),
         statistic("stddev", fmt::format(R"("real_time": 300, "repetitions": {})", count))});
  };
  const std::string steady = repetitions({100, 100, 100});
  const Outcome few = compare_texts(steady, skewed(100));
  CHECK((few.status == 3 && contains(few.out, "+50.0%")));
  CHECK(compare_texts(steady, skewed(10'000)).status == 1);
  // The mean of these repetitions is 150 too, though their trimmed mean is 100.
  const std::string same = repetitions({100, 100, 100, 100, 100, 100, 450});
  CHECK(contains(compare_texts(skewed(10'000), same).out, "0.0%"));
  CHECK(compare_texts(skewed(10'000), same).status == 3);
}

TEST_CASE("trimming does not hide a slowdown of a few rounds", "[bench]") {
  const auto [rounds, slow_rounds, factor, verdict] =
      GENERATE(table<int, int, double, Change::Verdict>({
          {20, 4, 10, unclear},
          {100, 20, 10, slower},
          {20, 4, 1.5, ok},
          {20, 1, 1000, ok},
      }));
  std::vector<double> times(rounds, 100);
  const std::string steady = repetitions(times);
  std::fill_n(times.begin(), slow_rounds, 100 * factor);
  const Json result = Json::parse(compare_texts(steady, repetitions(times), "--json").out);
  const double rise = (factor - 1) * slow_rounds / rounds;
  CHECK(result["changes"][0]["verdict"] == std::string(name_of(verdict)));
  CHECK(std::abs(result["changes"][0]["intermittent_change"].get<double>() - rise) < 1e-9);
  CHECK(contains(result["notes"][0].get<std::string>(), fmt::format("by {:.0f}%", 100 * rise)));
  CHECK(compare_texts(repetitions(times), repetitions(times), "--json").json()["notes"].empty());
}

TEST_CASE("two builds are timed until a slowdown of one round in six is clear", "[bench]") {
  const auto build = [](double slow) {
    return BuildUnderTest{{"a"}, [=, round = 0](const std::string& /*name*/) mutable {
                            return [own = round++ % 6 < 1 ? slow : 1] { return own; };
                          }};
  };
  const BenchComparison comparison = compare_builds(build(1), build(10), {});
  CHECK(comparison.changes.at(0).verdict == slower);
  CHECK(comparison.notes.size() == 1);
}

TEST_CASE("results that cannot be compared are refused", "[bench]") {
  const Scratch folder;
  const Json stored = Json::parse(read_file(source_file("data/bench_v1.json")));
  const auto [pointer, value, complaint] = GENERATE_COPY(table<std::string, Json, std::string>({
      {"/context/threads", 64, "but the second the built-in shapes on 64 threads"},
      {"/context/embsim_bench_format", 2, "b.json: context.embsim_bench_format: is 2"},
      {"/context", 3, "b.json: context: is not an object"},
      {"/benchmarks/1/real_time", -1, "b.json: benchmarks[1].real_time: -1 is out of range"},
      {"/benchmarks/1/time_unit", "min", "b.json: benchmarks[1].time_unit"},
      {"/benchmarks", Json::array(), "b.json: benchmarks: holds no benchmark"},
  }));
  Json changed = stored;
  changed[Json::json_pointer(pointer)] = value;
  folder.write("a.json", stored.dump());
  folder.write("b.json", changed.dump());
  const Outcome outcome = shell(folder, "embsim bench compare a.json b.json");
  INFO(outcome.err);
  CHECK(outcome.status == 2);
  CHECK(contains(outcome.err, complaint));
}

TEST_CASE("every operator that is checked is timed, on every backend", "[bench]") {
  const std::string names = shell(Scratch(), "embsim bench --list").out;
  std::set<std::string> ops{"replay", "tbe_cached_step"};
  for (const CheckedOperator& checked : checked_operators()) {
    CHECK_FALSE(checked.workloads.empty());
    for (const std::string_view name : checked.names) ops.emplace(name);
  }
  for (const std::string& backend : backend_names()) {
    for (const std::string& op : ops) CHECK(contains(names, fmt::format("{}/{}/", backend, op)));
  }
  CHECK(contains(names, "simd/import/csv"));
}

TEST_CASE("a workload's bytes count each distinct row once", "[bench]") {
  const WorkloadData data{
      {{"t", 9, 4}}, {0}, {{BatchShape::fixed(1, 1), {7, 7, 2, kPruned}, {0, 4}}}};
  const auto stream = stream_on("simd");
  const auto operators = timed_operators();
  const auto forward = std::ranges::find(operators, "tbe_forward", &TimedOperator::name);
  CHECK(forward->prepare(*stream, data).bytes == 8 * (4 + 2) + 16 * 2 + 16);
}

TEST_CASE("a workload that remembers ids meets fresh ones in each call", "[bench]") {
  const WorkloadData data =
      generate_workload({.tables = 1, .rows = 1 << 30, .batch_size = 5, .batches = 2});
  const auto stream = stream_on(EACH_BACKEND());
  const auto distinct_ids_met = [&](bool remembers_ids) {
    std::set<LinearId> met;
    const auto prepare = [&](Arena& arena, const WorkloadData& /*data*/) {
      arena.linearize();
      return arena.workload(0, [&](Stream& on, const TimedBatch& batch) {
        for (const LinearId id : to_host(on, batch.derived)) met.insert(id);
      });
    };
    const Workload workload =
        timed("spy", prepare, {.remembers_ids = remembers_ids}).prepare(*stream, data);
    for (int call = 0; call < 7; ++call) {
      if (workload.refresh) workload.refresh();
      workload.call();
    }
    return met.size();
  };
  CHECK(distinct_ids_met(false) == 200);
  CHECK(distinct_ids_met(true) == 700);
}

TEST_CASE("bench times modules and pipelines on a given shape", "[bench]") {
  const Scratch folder;
  const std::string shape = "tables=2,rows=99,dim=8,dtype=fp16,batch_size=4,bag=3,batches=2";
  const Json result =
      shell(folder, "embsim bench --backend simd --filter step --rounds 1 --json --shape " + shape)
          .json();
  CHECK(result["context"]["input"] == "the shape " + shape);
  std::map<std::string, double> lookups;
  for (const Json& run : result["benchmarks"])
    lookups[run["run_name"]] =
        run["items_per_second"].get<double>() * run["real_time"].get<double>() / 1e6;
  const auto lookups_of = [&](const char* name) {
    return std::lround(lookups[fmt::format("simd/{}/sum/fp16/dim:8/bag:3/zipf:1.05/fresh", name)]);
  };
  for (const char* step : {"tbe_cached_step", "kv_step/dram", "mch_step", "hash_step"})
    CHECK(lookups_of(step) == 24);
  CHECK(lookups_of("pipelined_steps/prefetch") == 48);

  for (const auto& [bad, complaint] : std::map<std::string, std::string>{
           {"width=3", "choose from tables"},
           {"rows=0", "--shape: 0 is out of range"},
           {"batch_size=1e9,bag=1e9", "more ids than the memory holds"}}) {
    const Outcome outcome = shell(folder, "embsim bench --list --shape " + bad);
    INFO(outcome.err);
    CHECK((outcome.status == 2 && contains(outcome.err, complaint)));
  }
}

TEST_CASE("bench times a user's trace, and describes the machine", "[bench]") {
  const Scratch folder;
  const Json result =
      shell(folder,
            "embsim trace generate -o t.h5 --tables 2 --rows 99 --batch-size 9 --vbe-ranks 2 "
            "--weighted >&2 && "
            "TMPDIR=. embsim bench t.h5 --backend simd --rounds 2 --json | tee a.json")
          .json();
  CHECK(result["context"]["num_cpus"] > 0);
  const auto limits =
      result["context"]["limits"]["memory_bytes_per_second"].get<std::vector<double>>();
  CHECK(result["benchmarks"].size() == 3 * (timed_operators().size() + policy_kinds().size() + 2));
  for (const Json& run : result["benchmarks"]) {
    CHECK(run["cpu_time"] > 0);  // Google's compare.py passes over an entry without it.
    const double rate = 1e9 * run["gigabytes_per_second"].get<double>();
    CHECK(std::abs(run["share_of_limit"].get<double>() * quantile(limits, 0.5) / rate - 1) < 1e-9);
  }
  const Json same = Json::parse(shell(folder, "embsim bench compare a.json a.json --json").out);
  CHECK(same["regressed"] == false);
  CHECK(3 * same["changes"].size() == result["benchmarks"].size());
  CHECK(folder.files() == std::vector<std::string>{"a.json", "t.h5"});
}

TEST_CASE("a benchmark gets rounds until its time is precise", "[bench]") {
  CHECK(needs_more_rounds(std::vector<double>(6, 1)));
  CHECK_FALSE(needs_more_rounds({1, 1, 1, 1, 1, 1, 9}));
  CHECK(needs_more_rounds({1, 1, 1, 1, 1, 9, 9}));
  const BenchResult result =
      bench({.shape = {"tables=1", "rows=9", "dim=4", "batch_size=2", "batches=1"},
             .backends = {"simd"},
             .filter = "linearize_cache",
             .stream = {.threads = 1}});
  REQUIRE(result.timings.size() == 2);
  for (Timing timing : result.timings) {
    CHECK_FALSE(needs_more_rounds(timing.seconds));
    timing.seconds.pop_back();
    CHECK(needs_more_rounds(timing.seconds));
  }
}

TEST_CASE("a trace's batches are timed together if they differ in size", "[bench]") {
  const Scratch folder;
  TraceWriter writer(folder / "t.h5", {.tables = {{"t", 9}}, .features = {{"f", 0}}});
  writer.append({1, {BatchShape::fixed(1, 1), {1, 2, 3}, {0, 3}}});
  writer.append({1, {BatchShape::fixed(1, 1), {1}, {0, 1}}});
  writer.finish();
  TraceReader trace(folder / "t.h5");
  std::vector<std::string> notes;
  const auto benchmarks =
      list_benchmarks({.trace = &trace, .backends = {"simd"}, .filter = "tbe_forward"}, notes);
  const auto stream = stream_on("simd");
  CHECK(benchmarks.at(0).prepare(*stream).cycle == 2);
}

TEST_CASE("two builds take turns, and one that fails is named", "[bench]") {
  const Scratch folder;
  const std::string embsim = "'" + program_folder().string() + "/embsim'";
  const std::string compare =
      "embsim bench compare --filter plain/get_unique --threshold 0.99 --rounds 8 " + embsim;
  const Json result = Json::parse(shell(folder, compare + " " + embsim + " --json").out);
  CHECK(result["regressed"] == false);
  CHECK(result["interleaved"] == true);
  CHECK(result["changes"].size() == 1);
  CHECK(result["changes"][0]["rounds"] >= 3);

  folder.write("it's broken", "#!/bin/sh\nexit 3\n");
  const Outcome broken = shell(folder, "chmod +x it*; " + compare + " it*");
  CHECK(broken.status == 2);
  CHECK(contains(broken.err, "it's broken: `bench --list"));
  CHECK(contains(broken.err, "status 3"));
}

}  // namespace
}  // namespace embsim::test
