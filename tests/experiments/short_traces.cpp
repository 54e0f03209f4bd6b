#include <numeric>

#include "core/base/text.h"
#include "tests/support/program.h"

// A trace that is short for its tables, or ends in a short batch, must not pass for a steady state.

namespace embsim::test {
namespace {

using Json = nlohmann::json;

Json run(const Scratch& folder, const std::string& command) {
  return shell(folder, "embsim " + command + " --json").json();
}

TEST_CASE("a cache that never filled says so, and how many batches it needs", "[replay]") {
  const Scratch folder;
  const std::string generate =
      "trace generate -o t.h5 --tables 2 --rows 40000 --pooling 10 --batch-size 64 --zipf 1.05 ";
  const std::string replay = "replay t.h5 --load-factor 0.001,0.2 --warmup 5";
  run(folder, generate + "--batches 10");
  const Json results = run(folder, replay)["results"];
  CHECK(results[0]["filled"] == true);
  CHECK(results[1]["filled"] == false);
  CHECK(results[0]["steady_is_estimate"] == false);
  CHECK(results[1]["steady_is_estimate"] == true);
  const std::string text = shell(folder, "embsim " + replay).prose();
  CHECK(text.find("that is a cold start") < text.find("steady hits"));
  CHECK(text.find("steady hits") < text.find("not a steady state"));

  run(folder, generate + "--batches 400");
  const Json longer = run(folder, replay)["results"][1];
  CHECK(longer["filled"] == true);
  CHECK(results[1]["batches_to_fill"] ==
        Approx(longer["batches_to_fill"].get<double>()).epsilon(0.15));
  CHECK(results[1]["steady_distinct_hit_rate"] ==
        Approx(longer["steady_distinct_hit_rate"].get<double>()).margin(0.03));
}

TEST_CASE("TorchRec's histogram gives the curve's steady miss rate", "[curve]") {
  const Scratch folder;
  run(folder,
      "trace generate -o t.h5 --tables 1 --rows 20000000 --pooling 20 --batch-size 64 --batches 50 "
      "--zipf " +
          std::string(GENERATE("0.6", "1.05")));
  const Json table = run(folder, "curve t.h5 --load-factor 0.01")["tables"][0];
  const std::vector<double> bins = table["mrc_hist_counts"];
  const double beyond = std::reduce(bins.begin() + std::ssize(bins) / 100, bins.end());
  const double rate = table["points"][0]["steady_distinct_miss_rate"];
  CHECK(rate < table["points"][0]["distinct_miss_rate"]);
  CHECK(beyond / std::reduce(bins.begin(), bins.end()) == Approx(rate).margin(1e-4));
  CHECK(table["cacheability"] < rate);
  CHECK(table["pooling_factors"] == Json{20.0});
}

TEST_CASE("a short last batch sets no costs", "[pipeline]") {
  const Scratch folder;
  std::string text = "item_id\n";
  for (int row = 0; row < 4 * 4096; ++row) text += fmt::format("{}\n", row * 7919 % 100'003);
  folder.write("whole.csv", text);
  folder.write("short.csv", text + "5\n");
  const std::string options = ".csv --batch-size 4096 --rows 100003 ";
  const std::string pipeline = options + "--ranks 2 --schedule base,prefetch";
  const Json whole = run(folder, "pipeline whole" + pipeline);
  const Json with_short = run(folder, "pipeline short" + pipeline);
  CHECK(with_short["results"] == whole["results"]);
  CHECK(with_short["collective_bytes"] == whole["collective_bytes"]);
  CHECK(run(folder, "curve short" + options)["tables"][0]["expected_lookups"] == 4096);
}

}  // namespace
}  // namespace embsim::test
