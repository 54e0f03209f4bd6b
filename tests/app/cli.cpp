#include <csignal>

#include "tests/support/program.h"

namespace embsim::test {
namespace {

using Names = std::vector<std::string>;

TEST_CASE("import, stats and replay print one JSON document with the promised keys", "[cli]") {
  const Scratch folder;
  folder.write("a.csv", "order,item\n1,x\n1,y\n2,x\n");
  const std::string options = " a.csv --columns item --bag-by order --batch-size 1 --json";
  const auto stats = shell(folder, "embsim trace import -o t.h5" + options).json();
  auto fuller = shell(folder, "embsim trace stats t.h5 --json").json()["tables"][0];
  CHECK(fuller["longest_bag"] == 2);
  for (const auto& [key, value] : stats["tables"][0].items()) CHECK(fuller[key] == value);
  CHECK(stats["samples"] == 2);
  CHECK(stats["batches"] == 2);
  const auto& table = stats["tables"][0];
  CHECK(table["name"] == "item");
  CHECK(table["rows"] == 2);
  CHECK(table["lookups"] == 3);
  CHECK(table["distinct_ids"] == 2);

  const auto replayed =
      shell(folder, "embsim replay t.h5 --policy fbgemm-lru --cache-rows 1,40 --json").json();
  CHECK(replayed == shell(folder, "TMPDIR=. embsim replay --cache-rows 1,40" + options).json());
  const auto& result = replayed["results"][1];
  CHECK(result["policy"] == "fbgemm-lru");
  CHECK(result["cache_rows"] == 64);
  CHECK(result["lookups"] == 3);
  CHECK(result["misses"] == 2);
  CHECK(result["hit_rate"] == 1.0 / 3);
  CHECK(result["uvm_cache_stats"]["num_unique_misses"] == 2);
  CHECK(folder.files() == Names{"a.csv", "t.h5"});
}

TEST_CASE("check exits with 0, 1 or 2", "[cli]") {
  const Scratch folder;
  const auto write_case = [&](const char* name, const std::string& index,
                              const std::string& output) {
    folder.write(
        name,
        R"({"op": "tbe_forward", "inputs": {"tables": [[[5]]], "pooling": "sum", "offsets": [0, 1],
                           "indices": [)" +
            index + R"(]}, "outputs": {"output": [)" + output + "]}}");
  };
  write_case("right.json", "0", "5");
  write_case("wrong.json", "0", "6");
  write_case("bad.json", "1", "5");

  const auto right =
      shell(folder, "embsim check --case right.json --backend plain,emulated --json").json();
  CHECK(right["checks"].size() == 3);
  CHECK(right["checks"][2]["op"] == "tbe_forward");
  CHECK(right["checks"][2]["backend"] == "emulated");
  CHECK(right["checks"][2]["passed"] == true);

  const Outcome wrong = shell(folder, "embsim check --case right.json wrong.json");
  CHECK(wrong.status == 1);
  CHECK(contains(wrong.out, "table 0 (feature 0), bag 0, column 0: got 6, expected 5"));
  CHECK(shell(folder, "embsim check --case bad.json").status == 2);
}

TEST_CASE("standard input and pipes are read like files, and leave nothing behind", "[cli]") {
  const Scratch folder;
  const std::string input =
      GENERATE("printf '7\\n7\\nff' | gzip | embsim curve -",
               "mkfifo p && (printf '7\\n7\\nff' >p &) && trap 'rm p' EXIT && embsim curve p");
  const Outcome outcome =
      shell(folder, "export TMPDIR=.; " + input + " --cache-rows 1 --json --csv a.csv");
  CHECK(outcome.json()["tables"][0]["points"][0]["misses"] == 2);
  CHECK(contains(outcome.err, "as text, with one column and no header"));
  CHECK(contains(read_file(folder / "a.csv"), "\n\"1\",1,,2,"));
  CHECK(folder.files() == std::vector<std::string>{"a.csv"});
}

TEST_CASE("bad input or usage gets status 2, a place and a remedy", "[cli]") {
  const Scratch folder;
  folder.write("a.csv", "a,id2\n1,2\n");
  REQUIRE(shell(folder, "embsim trace generate -o t.h5 --tables 1 && head -c 9999 t.h5 > cut.h5")
              .status == 0);
  const auto [arguments, place] = GENERATE(table<std::string, std::string>({
      {"replay absent.h5", "absent.h5: No such file"},
      {"replay cut.h5", "cut.h5: cannot open it: the file is truncated"},
      {"replay", "TRACE: is missing"},
      {"replay t.h5 --load-factor 20%", "--load-factor: \"20%\""},
      {"replay t.h5 --load 0.1", "embsim replay: unrecognised option '--load'"},
      {"replay t.h5 --policy --load-factor 0.1", "--policy: needs a value"},
      {"replay t.h5 --batch-size 8", "--batch-size: applies only to files"},
      {"replay t.h5 --report t.h5", "t.h5: is an input"},
      {"replay t.h5 --seed 1 --seed 2", "--seed: is given twice"},
      {"check t.h5 --backend gpu", "--backend: \"gpu\""},
      {"bench --filter '('", "--filter: \"(\" is not a regular"},
      {"bench --filter absent", "--filter: \"absent\" matches no"},
      {"trace generate -o x.h5 --rows 100.000", R"(--rows: "100.000" is not a whole number)"},
      {"bench compare a.csv a.csv", "a.csv: is not JSON"},
      {"bench compare a.csv", "bench compare: needs 2 files"},
      {"replay t.h5 --policy fbgemm-lfu --prefetch-depth 1", "fbgemm-lfu: has no line locking"},
      {"trace stats a.csv", "a.csv: which of its columns"},
      {"trace import a.csv --columns id -o a.csv", "a.csv: is an input, and would be"},
      {"trace import a.csv --columns id -o absent/t.h5", "absent/t.h5: cannot be written"},
      {"trace generate -o u.h5 --dim 5000", "table \"t0\": cannot have rows of width 5000"},
      {"trace print", "embsim: \"trace print\" is not a command"},
      {"trace export t.h5 -o t.bin", "t.bin: its name does not tell"},
      {"plan t.h5 --budget 20G", "--budget: \"20G\" is not a size"},
      {"replay t.h5 --sharding row", "--sharding: \"row\""},
      {"curve t.h5 --csv t.h5", "t.h5: is an input"},
  }));
  const Outcome outcome = shell(folder, "embsim " + arguments + " --json");
  INFO(arguments << " gave " << outcome.err);
  CHECK(outcome.status == 2);
  CHECK(outcome.out.empty());
  CHECK(outcome.err.starts_with("error: " + place));
  CHECK(contains(outcome.err, "\nhint: "));
  CHECK(folder.files() == Names{"a.csv", "cut.h5", "t.h5"});
}

TEST_CASE("a full disk or a signal leaves the old output as it was", "[cli]") {
  const Scratch folder;
  REQUIRE(shell(folder, "embsim trace generate -o t.h5 --batches 1 --batch-size 8").status == 0);
  const std::string old = read_file(folder / "t.h5");
  const std::string generate = "embsim trace generate -o t.h5 --batches 5000";
  const Outcome full = shell(folder, "ulimit -f 2000; " + generate);
  CHECK(full.status == 2);
  CHECK(contains(full.err, "t.h5: cannot write it: File too large"));

  const std::string once_it_writes =
      " & until [ -s t.h5.*.partial ] || ! kill -0 $!; do sleep 0.01; done; ";
  CHECK(shell(folder, generate + once_it_writes + "kill $!; wait $!").status == 128 + SIGTERM);
  CHECK(folder.files() == Names{"t.h5"});
  CHECK(shell(folder, generate + once_it_writes + "kill -9 $!; wait $!").status == 128 + SIGKILL);
  CHECK((read_file(folder / "t.h5") == old));
}

TEST_CASE("every command explains itself", "[cli]") {
  const Scratch folder;
  const std::string command = GENERATE("demo", "trace import", "trace generate", "trace stats",
                                       "check", "replay", "bench", "bench compare");
  CHECK(contains(shell(folder, "embsim --help").out, "\n  " + command + " "));
  const Outcome help = shell(folder, "embsim " + command + " --help");
  CHECK(help.status == 0);
  CHECK(contains(help.out, "Usage: embsim " + command));
}

TEST_CASE("the demo checks, replays and writes a page that needs no other file", "[cli]") {
  const Scratch folder;
  const auto demo = shell(folder, "embsim demo -o out --json").json();
  CHECK(demo["trace"]["tables"].size() == 26);
  CHECK(demo["check"]["passed"] == true);
  CHECK(demo["replay"]["results"].back()["hit_rate"] >
        demo["replay"]["results"].front()["hit_rate"]);

  const std::string html = read_file(folder / "out/report.html");
  CHECK(contains(html, "<svg"));
  for (const char* unwanted : {"src=", "href=", "url(", "nan", "inf\""})
    CHECK_FALSE(contains(html, unwanted));
}

}  // namespace
}  // namespace embsim::test
