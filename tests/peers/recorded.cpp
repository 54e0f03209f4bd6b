#include <fmt/ranges.h>

#include "tests/support/program.h"

// The files in recorded/ hold what the peers' own wheels computed. Each script in this folder
// writes its file again when it is given --record.

namespace embsim::test {
namespace {

using Json = nlohmann::json;

TEST_CASE("every backend agrees with the recorded results of each peer's operators", "[peers]") {
  const std::string peer = GENERATE("fbgemm", "fbgemm_inference", "autograd", "torchrec_mch");
  INFO(peer);
  const Scratch folder;
  const Json checks =
      shell(folder, fmt::format("cmake -E tar xf '{}' && embsim check --json --case *.json",
                                source_file("peers/recorded/" + peer + ".tar.xz").string()))
          .json()["checks"];
  CHECK(checks.size() >= 10 * (backend_names().size() + 1));
  for (const Json& check : checks) {
    INFO(check.dump());
    CHECK(check["passed"] == true);
  }
}

TEST_CASE("the classic policies give libCacheSim's recorded misses", "[peers]") {
  const Json traces = Json::parse(read_file(source_file("peers/recorded/libcachesim.json")));
  REQUIRE(!traces.empty());
  for (const auto& [options, policies] : traces.items()) {
    const Scratch folder;
    shell(folder, "embsim trace generate --json -o t.h5 " + options).json();
    for (const auto& [policy, misses] : policies.items()) {
      std::vector<std::string> sizes;
      for (const auto& entry : misses.items()) sizes.push_back(entry.key());
      const Json results =
          shell(folder, fmt::format("embsim replay t.h5 --json --policy {} --cache-rows {}", policy,
                                    fmt::join(sizes, ",")))
              .json()["results"];
      REQUIRE(results.size() == sizes.size());
      for (const Json& result : results) {
        INFO(options << ", " << policy << ", " << result["cache_rows"]);
        CHECK(result["misses"] == misses.at(result["cache_rows"].dump()));
      }
    }
  }
}

}  // namespace
}  // namespace embsim::test
