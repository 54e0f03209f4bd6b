#include <thread>

#include "core/base/text.h"
#include "core/host_array.h"
#include "core/portable/random.h"
#include "tests/support/program.h"
#include "tests/support/usage.h"
#include "traces/npy.h"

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
    shell(folder, fmt::format("timeout -s KILL {:.3f} {}t.h5; rm -f t.h5.*.partial",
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

TEST_CASE("a billion lookups take the memory of 100 million", "[.scale]") {
  const Scratch folder;
  std::vector<std::pair<double, double>> costs;
  for (const int batches : {1000, 10'000}) {
    const std::string shape = "--tables 2 --rows 500000 --pooling 25 --batch-size 2000";
    REQUIRE(
        shell(folder, fmt::format("embsim trace generate -o t.h5 {} --batches {}", shape, batches))
            .status == 0);
    const Usage usage =
        usage_of(folder, "embsim replay t.h5 --policy fbgemm-lru,lru --explain --threads 1");
    WARN(batches << " batches: " << usage.seconds << " s, " << usage.peak_bytes / 1e6 << " MB");
    costs.emplace_back(usage.seconds, usage.peak_bytes);
  }
  CHECK(costs[1].second < 1.05 * costs[0].second);
  CHECK(costs[1].second < 85e6);
}

TEST_CASE("a case may have a table of 1 GiB, and its failure shrinks to a few rows", "[.long]") {
  const Scratch folder;
  HostArray table(DType::fp32, {1 << 21, 128});
  const std::int64_t last = table.size() - 1;
  table.set_number(last, 5);
  folder.write("before.npy", to_npy(table));
  table.set_number(last, 4);
  folder.write("right.npy", to_npy(table));
  table.set_number(last - 1000, 1);
  folder.write("wrong.npy", to_npy(table));
  HostArray grad(DType::fp32, {1, 128});
  grad.set_number(127, 2);
  folder.write("grad.npy", to_npy(grad));
  folder.write("big.json", R"({"op": "tbe_backward",
      "inputs": {"tables": ["before.npy"], "indices": [3, 2097151], "offsets": [0, 2], "pooling": "sum",
                 "per_sample_weights": [0, 1], "grad_output": "grad.npy",
                 "optimizer": {"name": "exact_sgd", "learning_rate": 0.5}},
      "outputs": {"a": {"tables": ["right.npy"]}, "b": {"tables": ["wrong.npy"]}}})");

  const Outcome outcome = shell(folder, "embsim check --case big.json --json");
  REQUIRE(outcome.status == 1);
  for (const auto& check :
       nlohmann::json::parse(outcome.out).at("checks").get<std::vector<nlohmann::json>>()) {
    CHECK(check["values_wrong"] == (check["backend"] == "b" ? 1 : 0));
  }
  CHECK(std::filesystem::file_size(folder / "embsim-failures/big.b.shrunk.json") < 10'000);
  CHECK(shell(folder, "embsim check --case embsim-failures/big.b.shrunk.json").status == 1);
}

/// Sleeps, computes and copies memory in bursts of up to two seconds.
void make_noise(const std::stop_token& stop, int seed) {
  using Clock = std::chrono::steady_clock;
  Random random(seed);
  std::vector<char> memory(256 << 20);
  while (!stop.stop_requested()) {
    const auto end = Clock::now() + std::chrono::milliseconds(random.below(2000));
    if (random.chance(0.5)) std::this_thread::sleep_until(end);
    const int bytes = random.pick({1 << 10, 128 << 20});
    while (Clock::now() < end) std::copy_n(memory.begin(), bytes, memory.begin() + bytes);
  }
}

TEST_CASE("amid noise, bench compare flags 15% and raises no false alarm", "[.timed]") {
  const std::jthread noise(make_noise, 1);
  const auto compare_with = [](const std::string& other) {
    return shell(Scratch(),
                 fmt::format("embsim bench compare '{0}/embsim' '{0}/{1}' --threads 1 --filter "
                             "simd/tbe_forward/sum/fp32/dim:32/bag:20/zipf:1",
                             program_folder().string(), other));
  };
  const Outcome planted = compare_with("embsim-slowed");
  INFO(planted.out << planted.err);
  CHECK(planted.status == 1);
  CHECK(contains(planted.prose(), "1 slowed"));
  for (int comparison = 0; comparison < 20; ++comparison) {
    const Outcome same = compare_with("embsim");
    INFO(same.out << same.err);
    CHECK(same.status == 0);
  }
}

}  // namespace
}  // namespace embsim::test
