#include <cmath>
#include <fstream>

#include "embsim/trace_generate.h"
#include "embsim/trace_stats.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

TableStats stats_of(const GenerateOptions& options, std::vector<std::string>* warnings = nullptr) {
  const Scratch scratch;
  const GenerateResult result = generate_trace(options, scratch / "t.h5");
  if (warnings != nullptr) *warnings = result.warnings;
  TraceReader trace(scratch / "t.h5");
  return trace_stats(trace).tables.at(0);
}

TEST_CASE("statistics count bags, repeats and the working set", "[stats]") {
  const Scratch scratch;
  const std::int64_t rows = GENERATE(100, std::int64_t{1} << 50);
  TraceWriter writer(scratch / "t.h5", {.tables = {{"t", rows}}, .features = {{"a", 0}, {"b", 0}}});
  writer.append({1, {BatchShape::fixed(2, 1), {7, 7, kPruned, 8, 7}, {0, 4, 5}}});
  writer.append({1, {BatchShape::fixed(2, 1), {9}, {0, 0, 1}}});
  writer.finish();
  TraceReader trace(scratch / "t.h5");
  const TableStats stats = trace_stats(trace).tables.at(0);
  const Locality locality = stats.locality.value_or(Locality());
  CHECK((stats.lookups == 5 && stats.distinct_ids == 3 && locality.empty_bags == 1 &&
         locality.longest_bag == 4));
  CHECK((locality.mean_distinct_per_batch == 1.5 && locality.most_distinct_per_batch == 2));
  CHECK(locality.top_1_percent_share == 0.6);
  CHECK((locality.reuse.at(0).ids == 2 && locality.reuse.at(1).ids == 0 &&
         locality.reuse.at(2).lookups == 3));
  CHECK(
      (locality.working_set.at(1).distinct_ids == 1 && locality.working_set.at(1).ids_so_far == 3));
}

TEST_CASE("the fitted exponent is the generator's", "[stats]") {
  const double zipf = GENERATE(0.8, 1.3);
  const TableStats stats = stats_of({.tables = 1, .zipf = zipf});
  CHECK(std::abs(stats.locality.value_or(Locality()).zipf_exponent.value_or(0) - zipf) < 0.03);
}

TEST_CASE("drift moves the popular ids, and new ids keep coming at their rate", "[generate]") {
  GenerateOptions options{.tables = 1, .rows = 1000, .batch_size = 512, .batches = 101};
  CHECK(stats_of(options).distinct_ids == 1000);
  options.new_ids = 0.05;
  CHECK(std::abs(stats_of(options).distinct_ids - 6000) < 30);

  options = {.tables = 1, .rows = 1000, .batch_size = 64, .batches = 101, .zipf = 1.2};
  const double steady = stats_of(options).locality.value_or(Locality()).top_1_percent_share;
  options.drift = 0.1;
  const TableStats drifting = stats_of(options);
  CHECK(drifting.distinct_ids <= 1000);
  CHECK(drifting.locality.value_or(Locality()).top_1_percent_share < steady / 2);
}

TEST_CASE("Meta's presets have its published share of accesses in every bin", "[generate]") {
  const auto data = test_data();
  if (!data) return;
  const std::string year = GENERATE("2021", "2022");
  std::vector<std::string> warnings;
  const TableStats stats = stats_of(
      {.preset = "meta-" + year, .pooling = 20, .batch_size = 2000, .batches = GENERATE(100, 250)},
      &warnings);
  CHECK(warnings.empty());
  std::ifstream file(*data / ("meta_locality/locality_stats_" + year + ".txt"));
  std::string line;
  while (std::getline(file, line) && !line.starts_with("Ratio of index")) continue;
  const Locality locality = stats.locality.value_or(Locality());
  REQUIRE(locality.reuse.size() == 17);
  for (const ReuseBin& bin : locality.reuse) {
    REQUIRE(std::getline(file, line));
    const double published = std::stod(line.substr(line.find(':') + 1));
    CHECK(std::abs(static_cast<double>(bin.lookups) / static_cast<double>(stats.lookups) -
                   published) < 0.001);
  }
}

TEST_CASE("a short trace of such a preset comes with a warning", "[generate]") {
  std::vector<std::string> warnings;
  CHECK(stats_of({.preset = "meta-2021", .batch_size = 10, .batches = 1}, &warnings).lookups ==
        160);
  CHECK(contains(warnings.at(0), "160 lookups may be too few"));
  CHECK_ERROR(stats_of({.preset = "meta-2022", .rows = 5}), "rows: 5 is out of range");
}

}  // namespace
}  // namespace embsim::test
