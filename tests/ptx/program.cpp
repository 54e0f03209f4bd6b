#include "tests/support/program.h"

#include <unistd.h>

#include "core/base/text.h"

// `embsim-ptx`, as users start it.

namespace embsim::test {
namespace {

constexpr const char* kGenerate =
    "embsim trace generate -o t.h5 --overwrite --tables {} --rows {} --dim 8 --pooling 3 "
    "--batch-size {} --batches 4 --json";

TEST_CASE("a step of train takes no more kernels and syncs with more tables", "[ptx]") {
  const std::string options =
      GENERATE("--module dense", "--load-factor 0.5", "--module kv",
               "--module kv --load-factor 0.5", "--module mch", "--module hash");
  const Scratch folder;
  const auto counts_of = [&](int epochs) {
    shell(folder, fmt::format("EMBSIM_PTX_COUNTS=counts.json embsim-ptx train t.h5 --backend cuda "
                              "--schedule prefetch --epochs {} {} --json",
                              epochs, options))
        .json();
    return nlohmann::json::parse(read_file(folder / "counts.json"));
  };
  // The third epoch has no setting up, and no buffer left to grow.
  const auto of_an_epoch = [&](int tables) {
    shell(folder, fmt::format(kGenerate, tables, 240 / tables, 48 / tables)).json();
    const nlohmann::json two = counts_of(2), three = counts_of(3);
    CHECK(three["longest_chain"] > 0);
    CHECK(three["bytes_to_host"] > two["bytes_to_host"]);
    CHECK(three["by_kernel"].size() > 3);
    return std::pair(three["kernels"].get<int>() - two["kernels"].get<int>(),
                     three["syncs"].get<int>() - two["syncs"].get<int>());
  };
  CAPTURE(options);
  const auto [kernels, syncs] = of_an_epoch(2);
  const auto [more_kernels, more_syncs] = of_an_epoch(8);
  CHECK(kernels > 0);
  CHECK(more_kernels <= kernels);
  CHECK(more_syncs <= syncs);
}

#if EMBSIM_HAS_MPI
TEST_CASE("under mpirun, each rank trains on a GPU of its own", "[ptx]") {
  const Scratch folder;
  shell(folder, fmt::format(kGenerate, 2, 100, 8)).json();
  const std::string train = "embsim-ptx train t.h5 --sharding rw --load-factor 0.5 --json";
  const nlohmann::json alone = shell(folder, train).json();
  const nlohmann::json shared =
      shell(folder,
            fmt::format("EMBSIM_PTX_DEVICES=2 timeout 100 mpirun --oversubscribe {}-n 2 sh -c "
                        "'EMBSIM_PTX_COUNTS=$OMPI_COMM_WORLD_RANK.json {} --backend cuda'",
                        geteuid() == 0 ? "--allow-run-as-root " : "", train))
          .json();
  CHECK(shared["loss"][3].get<double>() == Approx(alone["loss"][3].get<double>()).margin(1e-3));
  for (const int rank : {0, 1}) {
    const auto counts = nlohmann::json::parse(read_file(folder / fmt::format("{}.json", rank)));
    CHECK(counts["devices"].get<std::vector<int>>() == std::vector{rank});
  }
}
#endif

TEST_CASE("a bad setting of the interpreter is named", "[ptx]") {
  const Scratch folder;
  const Outcome outcome = shell(folder, "EMBSIM_PTX_SEED=seven embsim-ptx --version");
  CHECK(outcome.status == 2);
  CHECK(contains(outcome.err, R"(EMBSIM_PTX_SEED: "seven" is not a whole number)"));
  folder.write("notes.txt", "mine");
  CHECK(shell(folder, "EMBSIM_PTX_COUNTS=notes.txt embsim-ptx --version").status == 2);
  CHECK(read_file(folder / "notes.txt") == "mine");
}

}  // namespace
}  // namespace embsim::test
