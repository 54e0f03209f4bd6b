#include "core/base/text.h"
#include "tests/support/program.h"
#include "tests/support/usage.h"
#include "tests/traces/importing.h"

// Small files in the forms that this field's data sets have, from tests/data/import.

namespace embsim::test {
namespace {

using Floats = std::vector<float>;

Outcome run_import(const std::string& arguments) {
  return shell(Scratch(), fmt::format("here=$PWD && cd '{}' && embsim trace import {} --json -o "
                                      "\"$here\"/t.h5",
                                      source_file("data/import").string(), arguments));
}

/// Each table as name samples/lookups/distinct ids.
std::string counts_of(const std::string& arguments) {
  const nlohmann::json stats = run_import(arguments).json();
  std::vector<std::string> tables;
  for (const nlohmann::json& table : stats["tables"])
    tables.push_back(fmt::format("{} {}/{}/{}", table["name"].get<std::string>(),
                                 stats["samples"].dump(), table["lookups"].dump(),
                                 table["distinct_ids"].dump()));
  return joined(tables);
}

std::string refusal_of(const std::string& arguments) {
  const Outcome outcome = run_import(arguments);
  CHECK(outcome.status == 2);
  return outcome.err;
}

Imported stored(const std::string& name) {
  return import_files({{name, read_file(source_file("data/import/" + name))}});
}

TEST_CASE("a stray quotation mark never swallows rows in silence", "[import]") {
  CHECK(contains(refusal_of("stray_quote.tsv"), "stray_quote.tsv:2: a quotation mark"));
  CHECK(counts_of("stray_quote.tsv --quotes no") == "user_id 5/5/5, item_id 5/5/5");
  CHECK(counts_of("stray_quote.tsv --quotes yes") == "user_id 2/2/2, item_id 2/2/2");
  for (const std::string text : {"user_id,title\nu1,\"Heroes\nu2,x\nu3,12 inch\"\nu4,y\n",
                                 "user_id\ttitle\nann\t\"Heroes\nbo\t\"\"\ncy\t12\"\n"})
    CHECK_ERROR(import_texts({text}), "0.csv:2: a quotation mark");
  CHECK_ERROR(import_texts({"item_id\ttitle\n1\t\"Weird Al\" Live\n2\tToy Story\n"}),
              "`quotes=no`");
  CHECK(import_texts({"id,review\n1,\"Good\nbut, short\"\n2,x\n"}).raw_ids == Ids{1, 2});
  CHECK(import_texts({"id,review\n1,\"Good,\nbut short\"\n2,x\n"}).raw_ids == Ids{1, 2});
}

TEST_CASE("codes between spaces are not taken for one id", "[import]") {
  CHECK(contains(refusal_of("word_lists.tsv --columns 4"), "--list-separator"));
  CHECK(counts_of("word_lists.tsv --columns 4 --list-separator space") == "4 3/9/4");
  CHECK(counts_of("word_lists.tsv --columns 4 --list-separator none") == "4 3/3/3");
}

TEST_CASE("RecBole's header gives each column's type", "[import]") {
  CHECK(counts_of("typed_header.inter") == "user_id 3/3/2, item_id 3/3/2, tags 3/6/3");
  const TraceBatch batch = stored("typed_header.inter").rows.at(0);
  CHECK(batch.labels == Floats{4, 3, 5});
  CHECK(batch.timestamps == Ids{100, 101, 102});
}

TEST_CASE("an adjacency list's first column is the user", "[import]") {
  CHECK(counts_of("adjacency.txt --format adjacency") == "user 3/3/3, item 3/9/5");
  CHECK(contains(refusal_of("adjacency.txt"), "--format adjacency"));
  for (const std::string text :
       {"0 1 2 3\n1 2 5\n2\n3 7 \n", "0 5 6\n1 5\n3 7 8 9\n4 1\n6 2 3 4 5\n"})
    CHECK_ERROR(import_texts({text}), "`format=adjacency`");
  CHECK(counts_of("adjacency.txt --format lines") == "1 3/12/8");
  CHECK(import_texts({"0 5\n1\n2 6 7\n"}, {.format = "adjacency"}).rows.at(0).sparse.offsets ==
        Ids{0, 1, 2, 3, 4, 4, 6});
}

TEST_CASE("libsvm and libffm keep their labels and weights", "[import]") {
  CHECK(counts_of("pairs.libsvm") == "feature 3/9/5");
  const TraceBatch pairs = stored("pairs.libsvm").rows.at(0);
  CHECK(pairs.labels == Floats{1, 0, 1});
  CHECK(pairs.sparse.per_sample_weights == Floats{1, 0.5, 1, 1, 2, 1, 1, 1, 0.25});

  CHECK(counts_of("triples.libffm") == "field0 2/2/1, field1 2/3/2");
  const TraceBatch triples = stored("triples.libffm").rows.at(0);
  CHECK(triples.labels == Floats{1, 0});
  CHECK(triples.sparse.per_sample_weights == Floats{1, 1, 0.5, 1, 1});

  CHECK(import_texts({"1 0:3:1\n", "0 0:4:1 2:9:1\n"}).raw_ids == Ids{3, 4, 9});
  CHECK(import_texts({"+1 qid:3 7:1 # A comment.\r\n-1\r\n"}).raw_ids == Ids{7});
  CHECK_ERROR(import_texts({"1 3:1\n0 4\n"}, {.format = "libsvm"}), "0.csv:2: \"4\" is not");
}

TEST_CASE("an import loses no column in silence", "[import]") {
  CHECK(contains(refusal_of("day1.jsonl day2.jsonl --columns item_id"),
                 "day2.jsonl: no line has a value under \"item_id\""));
  CHECK(
      contains(import_texts({"id\n1\n", "id,user_id\n2,3\n"}).notes.at(0), "left out \"user_id\""));
  const std::string said = run_import("reviews.jsonl").err;
  CHECK(contains(said.substr(said.find("left out")), "\"asin\""));
}

TEST_CASE("libCacheSim's lcs files are read by their own layout", "[import]") {
  CHECK(counts_of("seven_ids_v2.lcs") == "id 100/100/7");
  CHECK(counts_of("seven_ids_v2.lcs --format oracleGeneral") == "id 100/100/7");
}

TEST_CASE("columns go by an array's name, a range, or a header in a comment", "[import]") {
  CHECK(counts_of("named.npz --columns user,item") == "user 3/3/2, item 3/3/2");
  const std::string ids = npy_bytes("<i8", "(2,)", Ids{4, 5});
  const Imported named =
      import_files({{"a.npz", zipped({{"count.npy", npy_bytes("<i8", "()", Ids{2})},
                                      {"user.npy", ids},
                                      {"weight.npy", ids},
                                      {"label.npy", ids},
                                      {"item_label.npy", ids}},
                                     true)}},
                   {.columns = {"user"}});
  CHECK((named.raw_ids == Ids{4, 5} && named.schema.has_labels));
  CHECK(contains(named.detected, R"(left out "count", "weight", "item_label")"));
  CHECK(counts_of("wide_bag.tsv --columns 2-4") == "2 2/2/2, 3 2/2/2, 4 2/2/2");
  CHECK(counts_of("comment_header.csv --columns object") == "object 4/4/3");
}

TEST_CASE("an array that only its name brings in is not chosen by number", "[import]") {
  const std::string ids = npy_bytes("<i8", "(2,)", Ids{4, 5});
  const Files archive{{"a.npz", zipped({{"item_id.npy", ids}, {"shop.npy", ids}}, false)}};
  CHECK_ERROR(import_files(archive, {.columns = {"2"}}),
              R"(its array "shop" cannot be chosen by number)");
  CHECK(import_files(archive, {.columns = {"shop"}}).raw_ids == Ids{4, 5});
}

TEST_CASE("an archive's unused arrays are named whichever file comes last", "[import]") {
  const std::string ids = npy_bytes("<i8", "(2,)", Ids{4, 5});
  const Files files{{"a_sparse.npz", zipped({{"0.npy", ids}, {"shop.npy", ids}}, false)},
                    {"a_labels.npy", ids}};
  CHECK(contains(import_files(files).detected, R"(left out "shop")"));
}

TEST_CASE("different strings of typed data are different ids", "[import]") {
  const std::string pair = GENERATE(R"("007", "7")", R"("ab", "AB")", R"("1", "1.0")",
                                    R"("0x1f", "1f")", R"("+1", "1")", R"("NA", "DE")");
  const Ids ids = import_texts({R"({"id": [)" + pair + "]}\n"}).raw_ids;
  CHECK(ids.at(0) != ids.at(1));
}

TEST_CASE("gzip may be padded with zeros, and zstd may have a long window", "[import]") {
  const std::string text = "id\n1\n2\n";
  CHECK(import_texts({gzipped(text) + std::string(70'000, '\0')}).raw_ids == Ids{1, 2});
  CHECK_ERROR(import_texts({gzipped(text) + std::string(9, '\0') + "more"}), "damaged");

  // As `zstd --long=31` does with a pipe: the frame claims a window of 2 GiB.
  std::string frame = zstd_of(text);
  REQUIRE((frame.at(4) & 0x20) == 0);
  frame.at(5) = static_cast<char>((31 - 10) << 3);
  CHECK(import_texts({frame}).raw_ids == Ids{1, 2});
}

TEST_CASE("text in another encoding is read by its name", "[import]") {
  CHECK(import_texts({"id\ncaf\xe9\n"}, {.encoding = "windows-1252"}).raw_ids ==
        import_texts({"id\ncafé\n"}).raw_ids);
  CHECK_ERROR(import_texts({"id\n1\n"}, {.encoding = "utf-9"}), "encoding: \"utf-9\"");
}

TEST_CASE("an import's time follows its cells, however wide or unsorted", "[.timed]") {
  const Scratch folder;
  const auto seconds = [&](const std::string& arguments) {
    return usage_of(folder, "embsim trace import -o t.h5 --threads 1 2>/dev/null " + arguments)
        .seconds;
  };
  for (const int columns : {2600, 26'000}) {
    std::string text;
    for (int row = 0; row < 20; ++row) {
      for (int c = 0; c < columns; ++c)
        text += fmt::format("{}{}{}", row == 0 ? "id_" : "", c, c + 1 < columns ? ',' : '\n');
    }
    folder.write(fmt::format("{}.csv", columns), text);
  }
  CHECK(seconds("26000.csv") < 20 * seconds("2600.csv"));

  std::string text = "item_id,ts\n";
  for (std::int64_t row = 0; row < 6'000'000; ++row)
    text += fmt::format("{},{}\n", row % 1000, row * 7919 % 1'000'003);
  folder.write("long.csv", text);
  CHECK(seconds("long.csv --sort-by ts") < 5 * seconds("long.csv"));
}

}  // namespace
}  // namespace embsim::test
