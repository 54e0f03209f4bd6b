#include <absl/strings/str_split.h>

#include <csignal>
#include <regex>

#include "app/cli/command_line.h"
#include "app/report/document.h"
#include "core/base/text.h"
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
  CHECK(contains(wrong.prose(), "table 0 (feature 0), bag 0, column 0: got 6, expected 5"));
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

/// Runs the program, and checks that no line of its output or of its messages is too wide.
std::string narrow_text(const Scratch& folder, const std::string& arguments) {
  const Outcome outcome = shell(folder, "embsim " + arguments + " 2>messages && cat messages");
  INFO(arguments << "\n" << outcome.out << read_file(folder / "messages"));
  CHECK(outcome.status == 0);
  for (const std::string& line : Names(absl::StrSplit(outcome.out, '\n')))
    CHECK(line.size() <= 100);
  return outcome.out;
}

TEST_CASE("every command explains itself", "[cli]") {
  const Scratch folder;
  const std::string overview = narrow_text(folder, "--help");
  for (const cli::Command& command : cli::all_commands()) {
    CHECK(contains(overview, "\n  " + command.name + " "));
    CHECK(contains(narrow_text(folder, command.name + " --help"), "Usage: embsim " + command.name));
  }
}

TEST_CASE("every command gives its answer, then what it assumed, in 100 columns", "[cli]") {
  const Scratch folder;
  const std::string name(70, 'n');
  std::string csv = fmt::format("{0}1,{0}2\n", name);
  for (int row = 0; row < 400; ++row) csv += fmt::format("{},{}\n", row * row % 97, row % 61);
  folder.write("a.csv", csv);
  folder.write("s.toml", "command = 'zch'\n[options]\ntrace = 't.h5'\n[grid]\nslots = [64, 128]\n");
  const std::string profile = source_file("data/profiles/control_r0.json").string();

  // A setting is a row of the table of assumptions, with | between its cells.
  const auto expect = [&](const std::string& arguments, const std::string& answer,
                          const Names& settings) {
    const std::string text = narrow_text(folder, arguments);
    INFO(arguments << "\n" << text);
    const Names blocks = absl::StrSplit(text, "\n\n");
    CHECK(contains(absl::StrReplaceAll(blocks.at(0), {{"\n", " "}}), answer));
    const std::string assumed = std::regex_replace(blocks.at(1) + "\n", std::regex("  +"), "|");
    for (const std::string& setting : settings) CHECK(contains(assumed, "\n" + setting + "\n"));
  };
  const std::string batches = "batch size|100 samples over all ranks, in 4 batches|";
  const std::string traced = batches + "the trace";
  const std::string one_rank = "ranks|1|default of --ranks";
  const std::string h100 = "hardware|h100|default of --hardware";
  expect("trace import a.csv --columns 1,2 --batch-size 100 -o t.h5", "400 samples in 4 batches",
         {batches + "--batch-size", "row width|128 values of fp32|default of --dim"});
  expect("trace generate -o g.h5 --batches 1 --tables 1 --dim 8", "40,960 lookups",
         {"row width|8 values of fp32|--dim", "bag size|20 ids|default of --pooling"});
  expect("trace stats t.h5", "800 lookups of 2 tables",
         {traced, "row width|128 values of fp32|the trace"});
  expect("trace export t.h5 -o e.npy", "to 3 files", {traced});
  expect("replay t.h5", "Of 800 lookups, the fbgemm-lru cache hits",
         {traced, one_rank, "placement|in host memory, behind a cache in HBM|the trace",
          "cache size|20% of the cached tables' rows|default of --load-factor"});
  expect(
      "replay t.h5 --policy fbgemm-lru,kv,lru,fifo,lfu,arc,sieve,belady --cache-rows 8,16,999 "
      "--ranks 2 --dram-rows 50 --explain",
      "The best other policy is",
      {"ranks|2|--ranks", "sharding|table-wise|default of --sharding",
       "DRAM|50 rows for each TBE, on each rank|--dram-rows"});
  const std::string cached = "placement|in host memory, behind a cache in HBM|";
  folder.write("two.csv", "item\n1\n9000000\n");
  expect("replay two.csv", "anything from 0% to", {cached + "default; change with --tables"});
  folder.write("wide.toml", "[[table]]\nname = 'item'\ndim = 8\n");
  folder.write("hbm.toml", "[[table]]\nname = 'item'\nplacement = 'device'\n");
  expect("trace import two.csv --tables wide.toml -o two.h5", "2 samples",
         {cached + "default; change with --tables"});
  expect("trace stats two.csv --tables hbm.toml", "2 samples", {"placement|in HBM|--tables"});
  folder.write(
      "half.toml",
      "optimizer = 'adam'\n[[table]]\nname = 'item'\nsharding = 'tw'\nload_factor = 0.5\n");
  expect("replay two.csv --rows 640 --plan half.toml --explain", "with 320 rows",
         {cached + "--plan", "cache size|320 rows over all tables and ranks|--plan",
          "optimizer|adam|--plan"});
  expect("pipeline two.csv --rows 640 --plan half.toml --steps 4", "a step",
         {"cache size|about 320 rows over all tables and ranks|--plan", "optimizer|adam|--plan"});
  folder.write(
      "cap.toml",
      "[[table]]\nname = 'item'\nsharding = 'tw'\nstore = 'dram'\nmax_l1_cache_size = 1\n");
  const std::string capped = " two.csv --rows 1000000 --sharding cap.toml --load-factor 0.5";
  expect("pipeline" + capped, "a step",
         {"cache size|about 2,048 rows over all tables and ranks|--load-factor"});
  expect("replay" + capped, "with 2,048 rows",
         {"cache limit|no cache is larger than its table's max_l1_cache_size|--sharding"});
  folder.write("none.toml", "[[table]]\nname = 'item'\nsharding = 'tw'\nplacement = 'host'\n");
  expect("replay two.h5 --plan none.toml", "no table behind a cache",
         {"placement|in host memory|--plan"});
  CHECK(!contains(shell(folder, "embsim replay two.h5 --plan none.toml").out, "load factor"));
  expect("curve t.h5", "an LRU cache of 20% of its rows", {traced, one_rank});
  expect(
      "plan t.h5 --ranks 2 --steps 4", "The best plan found takes",
      {traced, h100, "ranks|2, on one host|--ranks", "schedule|sparse-dist|default of --schedule"});
  expect("pipeline t.h5 --steps 4 --dense-us 10,20", "microseconds (us) a step",
         {traced, one_rank, h100, "dense time|10 us forward and 20 us backward|--dense-us"});
  expect("pipeline t.h5 --steps 4 --ranks 2 --schedule base,sparse-dist,staged --dense-us 300,600",
         "it ties with staged.", {});
  expect("zch t.h5 --module kv,modulo --slots 64 --dram-rows 32", "kv loses the fewest lookups",
         {traced, one_rank, "DRAM|32 rows for each table, over all ranks|--dram-rows"});
  expect("train t.h5 --dim 8 --top 16,128 --load-factor 0.5 --holdout 0.25 -o m.h5",
         "Ran 3 steps on 300 samples",
         {"batch size|100 samples over all ranks|the trace", "row width|8 values of fp32|--dim",
          "cache size|96 rows over all tables and ranks|--load-factor"});
  expect("infer m.h5 t.h5", "0.00% are of ids beyond their table's height",
         {traced, "shards|1|default of --shards"});
  expect("check t.h5 --backend simd --batches 1", "checks passed",
         {traced, "checked|simd|--backend"});
  expect("profile " + profile, "A step takes", {"kernel times|as recorded|default of --scale"});
  expect("profile " + profile + " --scale .=0.5", "Replayed, it takes", {});
  expect("sweep s.toml -o s.csv", "2 runs of zch gave 8 rows", {"trace|t.h5|the study"});
  expect("bench t.h5 --filter 'simd/linearize_cache_indices$' --rounds 1 --threads 1",
         "Timed 1 benchmark", {traced, "threads|1|--threads"});
  expect("bench --filter '^plain/linearize_cache_indices(/|$)' --rounds 1",
         "on the built-in shapes",
         {"batch size|2,048 samples, with 20 ids in a bag|default of --shape"});
  folder.write(
      "b.json",
      fmt::format(
          R"({{"benchmarks": [{{"name": "{0}{0}", "real_time": 5, "cpu_time": 5, "time_unit": "ms"}}]}})",
          name));
  expect("bench compare b.json b.json --noise 0", "The comparison passes",
         {"threshold|changes up to 5% pass|default of --threshold"});
}

TEST_CASE("a table that is too wide is wrapped and split, and loses nothing", "[report]") {
  report::Table table{"llr", {"name", "size"}, {{std::string(150, 'x'), "S"}}, /*label_columns=*/2};
  for (int column = 0; column < 12; ++column) {
    table.header.push_back(fmt::format("heading{:02}", column));
    table.rows[0].emplace_back("#");
  }
  const std::string text = report::to_text({table});
  const Names parts = absl::StrSplit(text, "\n\n");
  CHECK(parts.size() == 3);
  for (const std::string& part : parts)
    CHECK((std::ranges::count(part, 'x') == 150 && contains(part, " S ")));
  CHECK(std::ranges::count(text, '#') == 12);
  for (const std::string& line : Names(absl::StrSplit(text, '\n'))) CHECK(line.size() <= 100);

  CHECK(report::wrap("one two three", 7) == Names{"one two", "three"});
  CHECK(report::wrap("商品の番号é", 5) == Names{"商品", "の番", "号é"});
}

TEST_CASE("a message spells an option as its reader would give it", "[cli]") {
  const std::string text = "`turn=batch`, `slots=10,20`, `header=no`, `explain=on`, `ranks`, `x=y`";
  CHECK(cli::with_flags(text) ==
        "--turn batch, --slots 10,20, --header no, --explain, --ranks, `x=y`");
  CHECK(cli::with_keywords(text) ==
        R"(`turn="batch"`, `slots=[10, 20]`, `header=False`, `explain=True`, `ranks`, `x=y`)");
}

TEST_CASE("the demo answers in a screenful, and in a page that needs no other file", "[cli]") {
  const Scratch folder;
  const Outcome demo = shell(folder, "embsim demo -o 'my demo'");
  CHECK(demo.status == 0);
  CHECK_FALSE(contains(demo.err, "warning"));
  const std::vector<std::string> lines = absl::StrSplit(demo.out, '\n');
  CHECK(lines.size() <= 40);
  CHECK(std::ranges::max(lines, {}, &std::string::size).size() <= 100);
  CHECK(contains(demo.out, "Step times are simulated"));

  // The figures are those of the commands themselves, and a suggested command works as it stands.
  const auto replay =
      shell(folder, "embsim replay 'my demo/trace.h5' --load-factor 0.2 --warmup 6 --json").json();
  const auto hit_rate = replay["results"][0]["hit_rate"].get<double>();
  CHECK(contains(demo.out, fmt::format("{:.1f}% of lookups", 100 * hit_rate)));
  const auto suggested = std::ranges::find_if(
      lines, [](const std::string& line) { return line.starts_with("embsim pipeline"); });
  REQUIRE(suggested != lines.end());
  CHECK(shell(folder, *suggested).status == 0);

  const std::string html = read_file(folder / "my demo/report.html");
  const std::string opening = html.substr(0, html.find("<details>"));
  CHECK(std::vector<std::string>(absl::StrSplit(opening, "<figure>")).size() == 6);
  CHECK(contains(html.substr(opening.size()), "ParameterConstraints"));
  for (const char* unwanted : {"src=", "href=", "url(", "nan", "inf\"", "-label\"><"})
    CHECK_FALSE(contains(html, unwanted));
}

TEST_CASE("a report opens with the warnings of its command", "[cli]") {
  const Scratch folder;
  shell(folder, "embsim trace generate -o t.h5 --tables 1 --rows 50 --batch-size 8");
  shell(folder, "embsim replay t.h5 --lookahead 2 --report r.html");
  const std::string html = read_file(folder / "r.html");
  CHECK(contains(html.substr(0, html.find("<table>")), "Warning:</strong> --lookahead acts only"));
}

}  // namespace
}  // namespace embsim::test
