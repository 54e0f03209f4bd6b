#include "core/random.h"
#include "core/text.h"
#include "tests/support/program.h"

// Hidden unless asked for by tag, which `./run test --long` does.

namespace embsim::test {
namespace {

TEST_CASE("a writer that is killed at any moment leaves the old file or a whole one", "[.long]") {
  const Scratch folder;
  const std::string generate = "embsim trace generate --tables 2 --batches 40 -o ";
  REQUIRE(shell(folder, generate + "whole.h5").status == 0);
  const std::string whole = read_file(folder / "whole.h5");
  Random random(0);
  int interrupted = 0;
  for (int round = 0; round < 100; ++round) {
    folder.write("t.h5", "old");
    shell(folder, formatted("timeout -s KILL {:.3f} {}t.h5; rm -f t.h5.*.partial",
                            0.001 + 0.3 * random.uniform(), generate));
    const std::string left = read_file(folder / "t.h5");
    REQUIRE((left == "old" || left == whole));
    interrupted += left == "old" ? 1 : 0;
  }
  CHECK(interrupted > 0);
}

TEST_CASE("memory does not follow the length of a trace", "[.long]") {
  const Scratch folder;
  const std::string commands =
      "ulimit -d 300000 && embsim trace generate -o t.h5 --tables 4 --rows 100000 --pooling 20 "
      "--batch-size 2048 --batches 1000 --zipf 1.05 >&2 && embsim replay t.h5 --json";
  CHECK(shell(folder, commands).json()["results"][0]["lookups"] == 163'840'000);
  CHECK(std::filesystem::file_size(folder / "t.h5") > std::uintmax_t{2} * 300'000 * 1024);
}

}  // namespace
}  // namespace embsim::test
