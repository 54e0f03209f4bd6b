#include <unistd.h>

#include "core/base/text.h"
#include "tests/support/program.h"

namespace embsim::test {
namespace {

using Json = nlohmann::json;

/// Real processes under Open MPI.
struct Hosts {
  Hosts() {
    shell(folder,
          "embsim trace generate -o t.h5 --tables 3 --rows 300 --dim 16 --pooling 3 --batch-size "
          "31 --batches 10 --zipf 1.1 --json")
        .json();
  }

  static bool is_absent() {
    if (EMBSIM_HAS_MPI == 0) std::puts("skipped: this build has no MPI");
    return EMBSIM_HAS_MPI == 0;
  }
  static std::string mpirun(int ranks) {
    return fmt::format("timeout 100 mpirun --oversubscribe {}-n {} ",
                       geteuid() == 0 ? "--allow-run-as-root " : "", ranks);
  }
  Outcome run(int ranks, const std::string& command) const {
    return shell(folder, (ranks == 0 ? "" : mpirun(ranks)) + "embsim " + command);
  }

  Scratch folder;
};

TEST_CASE("under mpirun, train agrees with one process, and infer serves its checkpoint", "[mpi]") {
  if (Hosts::is_absent()) return;
  const Hosts hosts;
  const std::string train =
      "train t.h5 --json --module kv --sharding " + std::string(GENERATE("rw", "cw"));
  const Json alone = hosts.run(0, train).json();
  const Json three = hosts.run(3, train + " -o m.h5 --timeline t.json").json();
  CHECK((three["ranks"] == 3 && three["samples"] == 310));
  CHECK(three["loss"][9] == Approx(alone["loss"][9].get<double>()).margin(1e-3));
  CHECK(contains(read_file(hosts.folder / "t.json"), "rank 2"));

  const Json here = hosts.run(0, "infer m.h5 t.h5 --json").json();
  const Json there = hosts.run(2, "infer m.h5 t.h5 --json").json();
  CHECK(there["shards"] == 2);
  for (const char* key : {"output_digest", "max_error", "lookups", "unseen", "bytes"})
    CHECK(there[key] == here[key]);
}

TEST_CASE("under mpirun, a grid over two hosts agrees with one process", "[mpi]") {
  if (Hosts::is_absent()) return;
  const Hosts hosts;
  const Json alone = hosts.run(0, "train t.h5 --json").json();
  const Json four = hosts.run(4, "train t.h5 --json --sharding grid --ranks-per-host 2").json();
  CHECK(four["tables"][0]["ranks"].size() == 4);
  CHECK(four["loss"][9] == Approx(alone["loss"][9].get<double>()).margin(1e-3));
}

TEST_CASE("when a rank is killed the job ends, naming it, and resumes to the same digest",
          "[mpi]") {
  if (Hosts::is_absent()) return;
  const Hosts hosts;
  const std::string train =
      "train t.h5 --json --sharding rw --load-factor 0.2 --schedule prefetch ";
  hosts.folder.write("rank.sh", R"(echo $$ > pid$OMPI_COMM_WORLD_RANK; exec embsim "$@")");
  const Outcome killed = shell(hosts.folder,
                               "(for i in $(seq 900); do [ -f m.h5 ] && break; sleep 0.1; done; "
                               "sleep 0.2; kill -9 $(cat pid1)) & " +
                                   Hosts::mpirun(2) + "sh rank.sh " + train +
                                   "--epochs 100000 --checkpoint-every 3 -o m.h5");
  INFO(killed.err);
  CHECK(killed.status == 128 + 9);
  CHECK(contains(killed.err, "rank 1"));

  const std::int64_t done = hosts.run(2, train + "--resume m.h5").json()["first_step"];
  const std::string epochs = fmt::format("--epochs {} ", done / 10 + 2);
  CHECK(hosts.run(2, train + epochs + "--resume m.h5").json()["weights_digest"] ==
        hosts.run(2, train + epochs).json()["weights_digest"]);
}

TEST_CASE("when one rank meets a bad file the job ends, naming it", "[mpi]") {
  if (Hosts::is_absent()) return;
  const Hosts hosts;
  const auto with_second = [&](const std::string& file) {
    const Outcome outcome =
        hosts.run(1, "train t.h5 -o m.h5 --no-shuffle --checkpoint-every 2 : -n 1 embsim train " +
                         file + " -o m.h5 --no-shuffle --checkpoint-every 2");
    CHECK(outcome.status == 2);
    return outcome.err;
  };
  CHECK(contains(with_second("none.h5"), "error: rank 1: none.h5"));
  hosts.run(
      0, "trace generate -o other.h5 --tables 3 --rows 300 --dim 16 --batch-size 31 --batches 10");
  CHECK(contains(with_second("other.h5"), "rank 1: has another digest of the trace"));

  CHECK(contains(with_second("t.h5 --learning-rate 0.5"), "has another --learning-rate"));

  // One id of batch 7 changes, which only its checksum shows.
  std::string bytes = read_file(hosts.folder / "t.h5");
  const std::vector<std::int64_t> ids = read_all(hosts.folder / "t.h5")[7].sparse.indices;
  const std::vector<std::int32_t> narrow(ids.begin(), ids.end());
  bytes.at(std::min(bytes.find({reinterpret_cast<const char*>(narrow.data()), 4 * narrow.size()}),
                    bytes.find({reinterpret_cast<const char*>(ids.data()), 8 * ids.size()}))) ^= 1;
  hosts.folder.write("damaged.h5", bytes);
  CHECK(contains(with_second("damaged.h5"), "error: rank 1: read of batch 7: damaged.h5: batch 7"));
  CHECK(hosts.run(0, "train t.h5 --no-shuffle --resume m.h5 --json").json()["first_step"] == 6);
}

TEST_CASE("a command that does not span ranks starts no MPI", "[mpi]") {
  const Hosts hosts;
  const Json alone = hosts.run(0, "trace stats t.h5 --json").json();
  CHECK(shell(hosts.folder,
              "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_JOBID=7 PMI_RANK=1 "
              "PMI_SIZE=2 embsim trace stats t.h5 --json")
            .json() == alone);
  if (Hosts::is_absent()) return;
  CHECK(hosts.run(1, "trace stats t.h5 --json : -n 1 true").json() == alone);
}

TEST_CASE("train refuses a launcher whose ranks it cannot join", "[mpi]") {
  const Hosts hosts;
  const std::string variables = GENERATE("RANK=0 WORLD_SIZE=2", "PMI_RANK=0 PMI_SIZE=2",
                                         "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2");
  const Outcome outcome = shell(hosts.folder, variables + " embsim train t.h5 -o m.h5");
  CHECK(outcome.status == 2);
  CHECK(contains(outcome.err, "MPI"));
  CHECK(hosts.folder.files() == std::vector<std::string>{"t.h5"});
}

TEST_CASE("a sweep has each run's results, with what they came from, on threads or ranks",
          "[mpi]") {
  const Hosts hosts;
  const std::string sweep = "sweep " + source_file("data/study_v1.toml").string();
  const Json rows = hosts.run(0, sweep + " --json -o rows.csv").json()["rows"];
  REQUIRE(rows.size() == 16);
  const Json direct = hosts.run(0, "replay t.h5 --policy fifo --load-factor 0.5 --warmup 2 --json")
                          .json()["results"][0];
  const Json& last = rows[15];
  CHECK((last["run"] == 7 && last["seed"] == 1 && last["option.warmup"] == 2 &&
         last["misses"] == direct["misses"]));
  CHECK((last["trace_digest"].get<std::string>().size() == 16 &&
         contains(hosts.run(0, "--version").out, last["version"])));
  CHECK(std::ranges::count(read_file(hosts.folder / "rows.csv"), '\n') == 17);
  if (EMBSIM_HAS_MPI != 0) CHECK(hosts.run(3, sweep + " --json").json()["rows"] == rows);
}

TEST_CASE("a sweep refuses a bad study at once, and goes on past a run that fails", "[mpi]") {
  const Hosts hosts;
  const auto sweep = [&](const std::string& command, const std::string& rest) {
    hosts.folder.write("s.toml", "command = '" + command + "'\n[options]\ntrace = 't.h5'\n" + rest);
    return hosts.run(0, "sweep s.toml");
  };
  CHECK(contains(sweep("pipeline", "schedule = 'base'\n[grid]\nranks = [1, 2]").out,
                 R"("base",2,"base",false,)"));
  const Outcome partly = sweep("zch", "module = 'kv'\n[grid]\nslots = [2, 50]\nranks = [4, 1]");
  CHECK((partly.status == 2 && contains(partly.err, "run 0: slots") &&
         contains(partly.out, R"("kv",50,1,"kv",50,)")));
  CHECK(contains(sweep("train", "").err, "s.toml:1: command"));
  CHECK(contains(sweep("replay", "polcy = 'lru'").err, "polcy"));
  CHECK(contains(sweep("replay", "ways = false").err, "ways: false is not a whole number"));
  hosts.folder.write("plan.toml", "[[table]]\nname = 't0'");
  sweep("replay", "sharding = 'plan.toml'");
  CHECK(hosts.run(0, "sweep s.toml -o plan.toml").status == 2);
  CHECK(contains(sweep("replay", "csv = 'x'").err, "csv"));
  CHECK(contains(sweep("replay", "[grid]\nways = 32").err, "s.toml:5: ways: is not a list"));
}

}  // namespace
}  // namespace embsim::test
