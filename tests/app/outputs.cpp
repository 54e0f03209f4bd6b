#include "core/base/text.h"
#include "tests/support/program.h"

// No output replaces a file of the user's.

namespace embsim::test {
namespace {

constexpr const char* kTrain = "train t.h5 --bottom 2 --top 2 ";

struct Desk {
  Desk() {
    run("trace generate -o t.h5 --tables 2 --rows 99 --dim 8 --batch-size 8 --batches 4 --json")
        .json();
    folder.write("s.toml", "command = 'replay'\n[options]\ntrace = 't.h5'\n");
  }

  Outcome run(const std::string& command) const { return shell(folder, "embsim " + command); }

  /// The command must fail, and leave the file as it is. Returns its message.
  std::string refusal(const std::string& command, const std::string& kept) const {
    const std::string before = read_file(folder / kept);
    const Outcome outcome = run(command);
    INFO(command << "\n" << outcome.err);
    CHECK(outcome.status == 2);
    CHECK(read_file(folder / kept) == before);
    return outcome.err;
  }

  Scratch folder;
};

TEST_CASE("an output replaces its own kind, and anything else only on demand", "[outputs]") {
  const std::string command = GENERATE(
      "replay t.h5 --csv", "curve t.h5 --csv", "zch t.h5 --slots 50 --csv", "replay t.h5 --report",
      "pipeline t.h5 --schedule base --timeline", "plan t.h5 --budget 1MiB -o", "sweep s.toml -o",
      "trace generate --rows 9 --batches 1 -o", "trace import t.h5 -o",
      "trace export t.h5 --format oracleGeneral -o");
  const Desk desk;
  INFO(command);
  desk.folder.write("mine", "item_id,clicks\n7,1\n");
  CHECK(contains(desk.refusal(command + " mine", "mine"), "--overwrite"));
  CHECK(desk.run(command + " mine --overwrite").status == 0);
  CHECK(desk.run(command + " mine").status == 0);
}

TEST_CASE("a shell's pattern after an output's option costs no file", "[outputs]") {
  const Desk desk;
  for (const char* name : {"day_1.csv", "day_2.csv"}) desk.folder.write(name, "item_id\n1\n2\n");
  for (const std::string command :
       {"replay --csv", "replay --report", "train -o", "plan --budget 1MiB -o", "trace import -o"})
    CHECK(contains(desk.refusal(command + " day_*.csv", "day_1.csv"), "day_1.csv"));
}

TEST_CASE("one kind of embsim's files does not replace another", "[outputs]") {
  const Desk desk;
  const std::string train = kTrain;
  desk.run(train + "-o model.h5 --json").json();
  desk.run("trace import t.h5 -o other.h5 --json").json();
  CHECK(contains(desk.refusal("trace import t.h5 -o model.h5", "model.h5"), "--overwrite"));
  CHECK(contains(desk.refusal(train + "-o other.h5", "other.h5"), "--overwrite"));
  desk.run("trace generate -o day.h5 --rows 9 --batches 1 --json").json();
  desk.refusal("trace import -o day.h5 t.h5", "day.h5");
  desk.run("curve t.h5 --csv curves.csv --json").json();
  desk.refusal("replay t.h5 --csv curves.csv", "curves.csv");
}

TEST_CASE("a private output stays private", "[outputs]") {
  const Desk desk;
  CHECK(shell(desk.folder,
              "touch r.csv && chmod 600 r.csv && embsim replay t.h5 --csv r.csv >out "
              "&& stat -c %a r.csv")
            .out == "600\n");
}

TEST_CASE("a plan that its user has edited is that user's", "[outputs]") {
  const Desk desk;
  desk.run("plan t.h5 --budget 1MiB -o p.toml --json").json();
  desk.folder.write("p.toml", read_file(desk.folder / "p.toml") + "# Tuned on Friday.\n");
  desk.refusal("plan t.h5 --budget 1MiB -o p.toml", "p.toml");
  CHECK(desk.run("replay t.h5 --sharding p.toml").status == 0);
}

TEST_CASE("training replaces only the checkpoint that it resumes", "[outputs]") {
  const Desk desk;
  const std::string train = kTrain + std::string("-o model.h5 --checkpoint-every 1 ");
  desk.run(train + "--json").json();
  CHECK(contains(desk.refusal(train, "model.h5"), "--overwrite"));
  CHECK(desk.run(train + "--resume model.h5 --epochs 2").status == 0);
  CHECK(desk.run(train + "--overwrite").status == 0);
}

TEST_CASE("tables that overflow in the last step leave the good checkpoint", "[outputs]") {
  const Desk desk;
  desk.folder.write("half.toml", "[[table]]\nname = 'item_id'\ndim = 8\ndtype = 'fp16'\n");
  const std::string train =
      fmt::format("train {} --tables half.toml --batch-size 100 --optimizer exact_sgd -o model.h5 ",
                  source_file("data/import/resume_a.csv").string());
  desk.run(train + "--steps 1 --json").json();
  CHECK(
      contains(desk.refusal(train + "--resume model.h5 --steps 2 --learning-rate 1e12", "model.h5"),
               "the last checkpoint is kept"));
}

TEST_CASE("a run does not resume on the same samples in another order", "[outputs]") {
  const Desk desk;
  const auto train = [](const char* file) {
    return fmt::format("train {}/{} --rows 500 --dim 8 --batch-size 100 -o model.h5 ",
                       source_file("data/import").string(), file);
  };
  desk.run(train("resume_a.csv") + "--steps 3 --json").json();
  CHECK(contains(desk.refusal(train("resume_b.csv") + "--resume model.h5", "model.h5"), "digest"));
  CHECK(desk.run(train("resume_a.csv") + "--resume model.h5").status == 0);
}

TEST_CASE("a sweep that cannot finish its table leaves the older one", "[outputs]") {
  const Desk desk;
  desk.run("sweep s.toml -o table.csv --json").json();
  desk.folder.write("slip.toml",
                    read_file(desk.folder / "s.toml") + "[grid]\npolicy = ['lru', 'fbgem-lru']\n");
  CHECK(contains(desk.refusal("sweep slip.toml -o table.csv", "table.csv"), "fbgem-lru"));

  const GrowingFile other_sweep(desk.folder / "table.csv", {}, /*overwrite=*/true);
  CHECK(contains(desk.refusal("sweep s.toml -o table.csv", "table.csv"), "another"));
}

}  // namespace
}  // namespace embsim::test
