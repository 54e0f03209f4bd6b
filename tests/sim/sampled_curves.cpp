#include <cmath>
#include <numeric>

#include "embsim/curve.h"
#include "tests/sim/traces.h"
#include "tests/support/program.h"
#include "tests/support/usage.h"

namespace embsim::test {
namespace {

/// The share of a long run's distinct lookups that hit in each of TorchRec's bins or an earlier
/// one.
std::vector<double> hit_rates_of(const TableCurve& table) {
  const double lookups =
      std::reduce(table.mrc_hist_counts.begin(), table.mrc_hist_counts.end(), 0.0);
  std::vector<double> rates;
  rates.reserve(table.mrc_hist_counts.size());
  for (double hits = 0; const std::int64_t count : table.mrc_hist_counts)
    rates.push_back((hits += static_cast<double>(count)) / lookups);
  return rates;
}

TEST_CASE("a sampled curve is near the exact one, and its error says how near", "[curve]") {
  using enum Sharding;
  const auto [zipf, sharding, blocks] = GENERATE(table<double, Sharding, int>(
      {{0, table_wise, 1}, {1.2, data_parallel, 1}, {0.8, row_wise, 4}, {1.05, grid, 2}}));
  TraceReader trace = generated({.tables = 1,
                                 .rows = 200'000,
                                 .pooling = 10,
                                 .batch_size = 500,
                                 .batches = 150,
                                 .zipf = zipf});
  CurveOptions options{.cache_rows = {1, 30, 1000, 5000, 10'000, 20'000, 40'000, 80'000, 150'000},
                       .sharding = {.ranks = 4, .sharding = sharding, .ranks_per_host = 2}};
  const TableCurve exact = curve(trace, options).tables.at(0);
  options.max_memory = blocks * 2'500'000;
  const TableCurve sampled = curve(trace, options).tables.at(0);
  REQUIRE(sampled.exact_rows < 10'000);
  REQUIRE((sampled.exact_rows.has_value() && !exact.exact_rows));

  for (std::size_t p = 0; p < exact.points.size(); ++p) {
    const CurvePoint& own = sampled.points.at(p);
    const CurvePoint& truth = exact.points[p];
    CAPTURE(zipf, own.cache_rows);
    CHECK((own.miss_rate_error > 0) == (own.cache_rows / blocks > sampled.exact_rows));
    CHECK(own.miss_rate_error < 0.03);
    CHECK(std::abs(own.miss_rate - truth.miss_rate) <= 1.5 * own.miss_rate_error);
    CHECK(std::abs(own.distinct_miss_rate - truth.distinct_miss_rate) <=
          1.5 * own.distinct_miss_rate_error);
    CHECK(std::abs(own.steady_miss_rate.rate - truth.steady_miss_rate.rate) < 0.01);
  }
  CHECK((sampled.lookups == exact.lookups && sampled.expected_lookups == exact.expected_lookups));
  CHECK(std::abs(sampled.cold_miss_rate - exact.cold_miss_rate) < 0.01);
  CHECK(std::abs(sampled.cacheability - exact.cacheability) < 0.005);
  const std::vector<double> rates = hit_rates_of(sampled);
  for (std::size_t bin = 0; const double rate : hit_rates_of(exact))
    REQUIRE(std::abs(rates.at(bin++) - rate) < 0.015);
}

TEST_CASE("a small table's curve stays exact within a memory limit", "[curve]") {
  const Scratch folder;
  shell(folder,
        "embsim trace generate -o t.h5 --rows 1000 --batch-size 20 --batches 50 --zipf 1 --json")
      .json();
  const std::string command = "embsim curve t.h5 --ranks 3 --sharding rw --json";
  CHECK(shell(folder, command + " --max-memory 2MiB").json()["tables"] ==
        shell(folder, command).json()["tables"]);
  CHECK(contains(shell(folder, command + " --max-memory 1KiB").err,
                 "is too little for these tables"));
}

TEST_CASE("a sampled curve's error covers a cliff, and leaves out pruned ids", "[curve]") {
  constexpr std::int64_t kLoop = 50'000;
  std::vector<Ids> bags(250, Ids(1001, kPruned));
  for (std::int64_t next = 0; Ids & bag : bags) {
    for (int i = 0; i < 1000; ++i) bag[i] = next++ % kLoop;
  }
  TraceReader trace = trace_of_bags(bags, kLoop);
  const CurveOptions options{.cache_rows = {45'000, kLoop - 1, kLoop, 55'000},
                             .max_memory = 2'200'000};
  const TableCurve table = curve(trace, options).tables.at(0);
  CHECK(table.lookups == 250'000);
  for (const CurvePoint& point : table.points) {
    CAPTURE(point.cache_rows);
    CHECK(std::abs(point.miss_rate - (point.cache_rows < kLoop ? 1 : 0.2)) <=
          point.miss_rate_error);
  }
  CHECK(table.points.front().miss_rate_error < 0.02);
  CHECK(table.points.at(1).miss_rate_error > 0.2);
}

TEST_CASE("a hundredth of the memory gives a curve of 100M lookups to within a point", "[.long]") {
  const Scratch folder;
  REQUIRE(shell(folder,
                "embsim trace generate -o t.h5 --tables 1 --rows 10000000000 --pooling 25 "
                "--batch-size 2000 --batches 2000 --zipf 0.9")
              .status == 0);
  const std::string exact =
      "embsim curve t.h5 --cache-rows 100,10000,100000,1000000,3000000,10000000,30000000,100000000";
  const std::string sampled = exact + " --max-memory 6MiB";
  // What the program takes on a tiny trace is no part of either curve.
  shell(folder, "embsim trace generate -o tiny.h5 --tables 1 --rows 10 --batches 1 --json").json();
  const double fixed = usage_of(folder, "embsim curve tiny.h5").peak_bytes;
  CHECK(100 * (usage_of(folder, sampled).peak_bytes - fixed) <
        usage_of(folder, exact).peak_bytes - fixed);

  const auto points_of = [&](const std::string& command) -> nlohmann::json {
    return shell(folder, command + " --json").json()["tables"][0]["points"];
  };
  const nlohmann::json points = points_of(sampled);
  for (std::size_t p = 0; const nlohmann::json& truth : points_of(exact)) {
    for (const char* rate :
         {"miss_rate", "distinct_miss_rate", "steady_miss_rate", "steady_distinct_miss_rate"})
      CHECK(std::abs(points[p][rate].get<double>() - truth[rate].get<double>()) < 0.01);
    ++p;
  }
}

}  // namespace
}  // namespace embsim::test
