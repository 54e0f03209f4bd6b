#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include "tests/support/program.h"

// The expected counters are from FBGEMM's CUDA source (71d6f8b22), run unchanged on a CPU.

namespace embsim::test {
namespace {

using Json = nlohmann::json;

/// As words of a shell, which expands their patterns.
std::string words_of(const Json& list) {
  std::string words;
  for (const Json& word : list) words += " " + word.get<std::string>();
  return words;
}

TEST_CASE("replay gives the counters of FBGEMM's own source", "[fbgemm]") {
  const auto data = test_data();
  if (!data) return;
  const Scratch folder;
  const Json runs = Json::parse(read_file(*data / "fbgemm_cache/expected.json"));
  REQUIRE(!runs.empty());
  Json made;
  for (const Json& run : runs) {
    if (std::exchange(made, run["trace"]) != run["trace"]) {
      shell(folder, "here=$PWD && cd \"$EMBSIM_TEST_DATA\"/fbgemm_cache && embsim trace" +
                        words_of(made) + " --json -o \"$here\"/t.h5")
          .json();
    }
    for (const std::string backend : {"plain", "simd"}) {
      INFO(run["name"] << " on " << backend);
      // The data has the options as release 0.1.0 spelt them.
      const std::string options = absl::StrReplaceAll(
          words_of(run["args"]),
          {{"--passes", "--num-passes"}, {"--min-pass-size", "--min-splitable-pass-size"}});
      const Json result =
          shell(folder,
                fmt::format("embsim replay t.h5 --explain --json --backend {}{}", backend, options))
              .json()["results"][0];
      CHECK(result["uvm_cache_stats"] == run["uvm_cache_stats"]);
      CHECK(result["cache_sets"] == run["cache_sets"]);
      for (const auto& [name, count] : run["counts"].items()) CHECK(result[name] == count);
    }
  }
}

}  // namespace
}  // namespace embsim::test
