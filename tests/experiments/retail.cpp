#include "tests/support/program.h"

// A year of a shop's orders: Daqing Chen, UCI Online Retail, CC BY 4.0. The expected counters come
// from FBGEMM's source, run on a CPU.

namespace embsim::test {
namespace {

/// As retail.h5.
bool import_retail(const Scratch& folder) {
  if (!test_data()) return false;
  const auto stats =
      shell(folder,
            "embsim trace import \"$EMBSIM_TEST_DATA\"/online_retail/*.csv.gz --json "
            "--columns StockCode --bag-by InvoiceNo --batch-size 32 -o retail.h5")
          .json();
  CHECK(stats["samples"] == 25'901);
  CHECK(stats["tables"][0]["lookups"] == 541'909);
  CHECK(stats["tables"][0]["distinct_ids"] == 4070);
  return true;
}

TEST_CASE("the retail trace gives FBGEMM's counters on every backend", "[retail]") {
  const Scratch folder;
  if (!import_retail(folder)) return;
  const nlohmann::json expected{{"num_calls", 810},
                                {"num_requested_indices", 541'909},
                                {"num_unique_indices", 392'020},
                                {"num_unique_misses", 172'542},
                                {"num_conflict_unique_misses", 8641},
                                {"num_conflict_misses", 11'124}};
  for (const std::string& backend : backend_names()) {
    const auto result =
        shell(folder,
              "embsim replay retail.h5 --policy fbgemm-lru --load-factor 0.2 --json --backend " +
                  backend)
            .json()["results"][0];
    INFO(backend);
    CHECK(result["cache_sets"] == 26);
    CHECK(result["uvm_cache_stats"] == expected);
  }
}

TEST_CASE("the retail trace gives plain's counts in the other caches", "[retail]") {
  const Scratch folder;
  if (!import_retail(folder)) return;
  const std::string replay =
      "embsim replay retail.h5 --policy fbgemm-lfu,fbgemm-direct --json --backend ";
  const auto expected = shell(folder, replay + "plain").json()["results"];
  CHECK(expected[1]["cache_sets"] == 814);
  CHECK(shell(folder, replay + "simd").json()["results"] == expected);
}

TEST_CASE("the retail trace gives libCacheSim's counts, and a curve that equals LRU", "[retail]") {
  const Scratch folder;
  if (!import_retail(folder)) return;
  const auto replayed =
      shell(folder, "embsim replay retail.h5 --policy lru,lfu,fifo,sieve,s3-fifo,arc,belady --json")
          .json();
  std::vector<std::int64_t> misses;
  for (const auto& result : replayed["results"]) misses.push_back(result["misses"]);
  CHECK(misses ==
        std::vector<std::int64_t>{211'105, 267'618, 239'906, 162'838, 176'376, 191'881, 89'315});
  CHECK(shell(folder, "embsim curve retail.h5 --cache-rows 814 --json")
            .json()["tables"][0]["points"][0]["misses"] == misses[0]);
}

TEST_CASE("public files in other formats import as they come", "[retail]") {
  if (!test_data()) return;
  const auto counts = [](const std::string& arguments) {
    const auto stats =
        shell(Scratch(), "embsim trace stats --json \"$EMBSIM_TEST_DATA\"/formats/" + arguments)
            .json();
    return std::vector<std::int64_t>{stats["samples"], stats["tables"][0]["lookups"],
                                     stats["tables"][0]["distinct_ids"]};
  };
  CHECK(counts("double_colon_ratings.txt") == std::vector<std::int64_t>{1501, 1501, 30});
  CHECK(counts("otto_sessions.jsonl") == std::vector<std::int64_t>{20, 862, 510});
  CHECK(counts("open_bandit_men.csv.gz") == std::vector<std::int64_t>{10'000, 10'000, 34});
  CHECK(counts("open_bandit_men.csv.gz --columns user_feature_0 --sort-by timestamp") ==
        std::vector<std::int64_t>{10'000, 10'000, 3});
}

TEST_CASE("the retail trace checks on every backend", "[retail]") {
  const Scratch folder;
  if (!import_retail(folder)) return;
  const auto result = shell(folder, "embsim check retail.h5 --json").json();
  CHECK(result["passed"] == true);
  CHECK(result["checks"].size() == 5 * backend_names().size());
}

}  // namespace
}  // namespace embsim::test
