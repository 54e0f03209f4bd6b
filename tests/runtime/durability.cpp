#include <set>

#include "core/base/text.h"
#include "tests/runtime/resumable.h"
#include "tests/runtime/sharded.h"
#include "tests/support/program.h"

namespace embsim::test {
namespace {

constexpr ResumableRun kSmall{20'000, 16};

std::string train_command(int dram_rows, std::int64_t save_every, std::int64_t last_step,
                          int memory_mib = 1) {
  return fmt::format("embsim-resumable . {} {} {} {} {} {}", kSmall.keys, kSmall.dim,
                     memory_mib << 20, save_every, last_step, dram_rows);
}

/// The same run in DRAM, never stopped.
class UnbrokenRun {
 public:
  /// Returns the checkpoint's step.
  std::int64_t check(const std::filesystem::path& path) {
    KeyValueEmbedding loaded(*stream_, kSmall.options());
    loaded.load(*stream_, Checkpoint(path));
    REQUIRE(loaded.step() >= module_.step());
    kSmall.train_until(*stream_, module_, loaded.step());
    REQUIRE((loaded.table(*stream_, 0) == module_.table(*stream_, 0)));
    return loaded.step();
  }

 private:
  std::unique_ptr<Stream> stream_ = stream_on("simd", {.threads = 1});
  KeyValueEmbedding module_{*stream_, kSmall.options()};
};

TEST_CASE(
    "killed at 50 random moments, RocksDB reopens at its last checkpoint, with DRAM or without",
    "[durability]") {
  if (!has_rocksdb()) return;
  const Scratch folder;
  REQUIRE(shell(folder, train_command(0, 3, 3)).status == 0);
  UnbrokenRun unbroken;
  Random random(0);
  std::set<std::int64_t> steps;
  // On a slow machine, it goes on until some runs have got further.
  for (int kill = 0; kill < 50 || steps.size() < 5; ++kill) {
    const double seconds = 0.01 + (0.3 + 0.002 * kill) * random.uniform();
    REQUIRE(shell(folder, fmt::format("timeout --foreground -s KILL {:.3f} {}", seconds,
                                      train_command(kill % 2 * 2000, 3, 1'000'000)))
                .status == 137);
    steps.insert(unbroken.check(folder / "model.h5"));
  }
  REQUIRE(shell(folder, train_command(2000, 3, *steps.rbegin() + 3)).status == 0);
  CHECK(unbroken.check(folder / "model.h5") == *steps.rbegin() + 3);
  CHECK(folder.files() == std::vector<std::string>{"model.h5"});
}

TEST_CASE("so it does after a full disk, in the store or in a checkpoint", "[durability]") {
  if (!has_rocksdb()) return;
  // With enough memory, RocksDB writes nothing.
  const auto [memory_mib, complaint] = GENERATE(
      table<int, std::string>({{1, "RocksDB cannot write"}, {500, "model.h5: cannot write"}}));
  const int dram_rows = GENERATE(0, 2000);
  const Scratch folder;
  REQUIRE(shell(folder, train_command(dram_rows, 1, 1)).status == 0);
  const Outcome full = shell(folder, fmt::format("trap '' XFSZ; ulimit -f 200; {}",
                                                 train_command(dram_rows, 8, 1000, memory_mib)));
  INFO(full.err);
  CHECK(full.status == 2);
  CHECK(contains(full.err, complaint));
  CHECK(contains(full.err, "File too large"));

  UnbrokenRun unbroken;
  const std::int64_t step = unbroken.check(folder / "model.h5");
  REQUIRE(shell(folder, train_command(dram_rows, 40, step + 40)).status == 0);
  CHECK(unbroken.check(folder / "model.h5") == step + 40);
}

TEST_CASE("a table of 4 times the process's memory trains, saves and resumes",
          "[durability][.long]") {
  if (!has_rocksdb()) return;
  const Scratch folder;
  for (const int last_step : {1200, 1300}) {
    const auto bytes =
        shell(folder, fmt::format("embsim-resumable . 600000 256 {} {} {} 0", 32 << 20,
                                  last_step == 1200 ? 1200 : 100, last_step))
            .json();
    INFO(bytes);
    CHECK(bytes[0].get<std::int64_t>() > 4 * bytes[1].get<std::int64_t>());
  }
}

}  // namespace
}  // namespace embsim::test
