#include "core/base/text.h"
#include "tests/support/program.h"
#include "tests/support/usage.h"

// Tables that are far taller than what a trace touches, and virtual ones, whose height is no size.

namespace embsim::test {
namespace {

using Json = nlohmann::json;

/// t.h5 has `lookups` ids, spread evenly over one table.
struct TallTable {
  TallTable(std::int64_t rows, const std::string& settings = "", int lookups = 200) {
    std::string text = "id\n";
    for (int i = 0; i < lookups; ++i) text += fmt::format("{}\n", rows / lookups * i);
    folder.write("ids.csv", text);
    folder.write("t.toml", fmt::format("[[table]]\nname = 'id'\nrows = {}\n{}", rows, settings));
    run("trace import ids.csv --tables t.toml --batch-size 50 -o t.h5");
  }

  Json run(const std::string& command) const {
    return shell(folder, "embsim " + command + " --json").json();
  }

  Scratch folder;
};

TEST_CASE("memory follows the rows that a trace touches", "[memory]") {
  const std::string command = GENERATE(
      "replay t.h5 --policy fbgemm-lru,fbgemm-lfu,fbgemm-direct,kv,lru,arc,belady --explain",
      "replay t.h5 --backend plain --prefetch-depth 1", "curve t.h5", "plan t.h5 --budget 80GiB",
      "pipeline t.h5", "zch t.h5 --slots 1000000000");
  INFO(command);
  CHECK(usage_of(TallTable(1'000'000'000).folder, "embsim " + command).peak_bytes < 200e6);
}

TEST_CASE("a curve's memory follows its ids, however many tables have them", "[memory]") {
  const Scratch folder;
  shell(folder,
        "embsim trace generate -o t.h5 --tables 260 --rows 100000 --pooling 1 --batch-size "
        "256 --batches 16 --json")
      .json();
  CHECK(usage_of(folder, "embsim curve t.h5").peak_bytes < 60e6 + 150 * 260 * 256 * 16);
}

TEST_CASE("a job whose total does not fit is refused before it starts", "[memory]") {
  const Scratch folder;
  shell(folder,
        "embsim trace generate -o t.h5 --tables 1 --rows 1000000000 --pooling 100 "
        "--batches 10 --json")
      .json();
  std::vector<int> sizes(200);
  for (int size = 2'000'000; int& own : sizes) own = ++size;
  for (const char* job : {"replay t.h5 --policy lru --cache-rows ", "zch t.h5 --slots "}) {
    const Outcome outcome =
        shell(folder, "ulimit -v 2000000; embsim " + (job + joined(sizes, ",")));
    CHECK(outcome.status == 2);
    CHECK(contains(outcome.err, "this job needs about"));
  }
}

TEST_CASE("a map of many slots costs only what its ids do", "[memory]") {
  const TallTable table(1'000'000'000, "", 2000);
  const Usage few = usage_of(table.folder, "embsim zch t.h5 --module mch --slots 4000");
  const Usage many = usage_of(table.folder, "embsim zch t.h5 --module mch --slots 1000000");
  CHECK(many.peak_bytes < 1.2 * few.peak_bytes);
}

TEST_CASE("a virtual table is routed and planned as TorchRec would", "[virtual]") {
  const std::int64_t rows = GENERATE(std::int64_t{1'000'000'000}, std::int64_t{1} << 50);
  const TallTable table(rows, "module = 'kv'\nbuckets = 8\n");
  for (const char* job : {"zch t.h5 --module kv --slots 800", "replay t.h5 --cache-rows 64"}) {
    const Json ranks = table.run(job + std::string(" --ranks 4"))["results"][0]["ranks"];
    REQUIRE(ranks.size() == 4);
    for (const Json& rank : ranks) CHECK(rank["lookups"] == Approx(50).margin(1));
  }

  const Json plan = table.run("plan t.h5 --budget 1GiB --ranks 4");
  CHECK(plan["bytes"] <= 1 << 30);
  CHECK(plan["tables"][0]["sharding"] == "rw");
  CHECK(plan["tables"][0]["compute_kernel"] == "dram_virtual_table");
  CHECK(plan["tables"][0]["max_l1_cache_size"] <= 1024);
}

}  // namespace
}  // namespace embsim::test
