#include <boost/iostreams/copy.hpp>
#include <boost/iostreams/device/back_inserter.hpp>
#include <boost/iostreams/filter/gzip.hpp>
#include <boost/iostreams/filtering_stream.hpp>

#include "embsim/trace_import.h"
#include "tests/support/support.h"
#include "traces/import/id_spelling.h"

namespace embsim::test {
namespace {

using Ids = std::vector<std::int64_t>;

struct Imported {
  TraceSchema schema;
  std::vector<TraceBatch> rows;
  Ids raw_ids;  ///< Of the first batch.
  std::vector<std::string> notes;
};

Imported import_texts(const std::vector<std::string>& texts, ImportOptions options,
                      const std::string& tables = "") {
  const Scratch scratch;
  for (const std::string& text : texts) {
    options.files.push_back(scratch.write(std::to_string(options.files.size()) + ".csv", text));
  }
  if (!tables.empty()) options.tables_file = scratch.write("tables.toml", tables);
  const auto path = scratch / "t.h5";
  const std::size_t inputs = scratch.files().size();
  try {
    const ImportResult result = import_trace(options, path);
    return {TraceReader(path).schema(), read_all(path), read_all(path, true).at(0).sparse.indices,
            result.notes};
  } catch (const Error&) {
    CHECK(scratch.files().size() == inputs);
    throw;
  }
}

Imported import_column(const std::string& cells, ImportOptions options = {}) {
  options.columns = {"id"};
  return import_texts({"id\n" + cells}, options);
}

std::string gzipped(const std::string& text) {
  namespace io = boost::iostreams;
  std::string bytes;
  io::filtering_ostream stream;
  stream.push(io::gzip_compressor());
  stream.push(io::back_inserter(bytes));
  stream << text;
  stream.reset();
  return bytes;
}

TEST_CASE("columns become tables in the order given, and an empty cell an empty bag", "[import]") {
  const Imported trace =
      import_texts({"a,b,c\n1,x,7\n,y,8\n3,z,\n"}, {.columns = {"c", "a"}, .batch_size = 2});
  CHECK(trace.schema.tables.at(0).name == "c");
  CHECK(trace.schema.tables.at(0).rows == 9);
  CHECK(trace.schema.tables.at(0).rows_inferred);
  CHECK(trace.rows ==
        std::vector<TraceBatch>{{2, {BatchShape::fixed(2, 2), {7, 8, 1}, {0, 1, 2, 3, 3}}},
                                {1, {BatchShape::fixed(2, 1), {3}, {0, 0, 1}}}});
}

TEST_CASE("bags join consecutive rows, also across files whose columns differ in order",
          "[import]") {
  const Imported trace =
      import_texts({"order,id\nA,1\nA,2\nB,3\n", gzipped("id,order\n4,B\n5,A\n")},
                   {.columns = {"id"}, .bag_by = "order"});
  CHECK(trace.rows ==
        std::vector<TraceBatch>{{3, {BatchShape::fixed(1, 3), {1, 2, 3, 4, 5}, {0, 2, 4, 5}}}});
}

TEST_CASE("other ways to save a file give the same trace", "[import]") {
  const std::string text =
      GENERATE(as<std::string>(), "id,note\n10,a\n20,b", "\xef\xbb\xbfid,note\r\n10,a\r\n20,b\r\n",
               "id,note\r10,a\r20,b\r", "id\tnote\n10\ta,b\n20\t\n", "id;note\n10;1,5\n20;b\n",
               "id|note\n10|a\n20|b\n", "\n ID , note\n\n 10 , a\n  \n20.0,b\n\n",
               "\"id\",\"note\"\n\"10\",\"a,\"\"b\"\"\nc\"\n020,5\" disk\n",
               gzipped("id,note\n10,a\n") + gzipped("20,b\n"));
  CHECK(import_texts({text}, {.columns = {"id"}}).raw_ids == Ids{10, 20});
}

TEST_CASE("the whole column decides how its ids are read", "[import]") {
  std::string many;
  for (int i = 0; i < 5000; ++i) many += "10\n";
  CHECK(import_column(many).raw_ids.front() == 10);
  CHECK(import_column(many + "Ff\n").raw_ids.front() == 16);
  const Imported text = import_column(many + "NA\n");
  CHECK(text.raw_ids.front() == hash_id("10"));
  CHECK(contains(text.notes.at(0), R"(0.csv:5002: column "id": "NA" is not a decimal)"));

  CHECK(import_column("ab\nAB\n0xab\n").schema.tables[0].rows == 1);
  CHECK(import_column("abx\nABX\n").schema.tables[0].rows == 2);
  CHECK(import_column("ABCDEF0123456789AB\nabcdef0123456789ab\n").raw_ids ==
        Ids(2, hash_id("abcdef0123456789ab")));
  CHECK(import_column("623049e6\nff\n").raw_ids == Ids{0x623049e6, 0xff});
}

TEST_CASE("the hash of text ids never changes", "[import]") {
  CHECK(hash_id("85123A") == 4028892615588223443);
}

TEST_CASE("each id mode gives its rows, and the raw ids are kept", "[import]") {
  const auto rows_of = [](const Imported& trace) { return trace.rows.at(0).sparse.indices; };
  const Imported negative = import_column("7\n-1\n7\n");
  CHECK(negative.schema.tables[0].ids == IdMode::dense);
  CHECK(rows_of(negative) == Ids{0, 1, 0});
  CHECK(negative.raw_ids == Ids{7, -1, 7});

  const Imported folded = import_column("7\n-1\n12\n", {.rows = 5});
  CHECK(rows_of(folded) == Ids{2, 4, 2});
  CHECK_FALSE(folded.schema.tables[0].rows_inferred);

  CHECK(import_column("4611686018427387903\n").schema.tables[0].ids == IdMode::identity);
  CHECK(import_column("4611686018427387904\n").schema.tables[0].ids == IdMode::dense);
  CHECK(import_column("18446744073709551615\n").raw_ids == Ids{-1});
  CHECK(import_column("18446744073709551615\n-1\n18446744073709551616\n").schema.tables[0].rows ==
        3);
}

TEST_CASE("what may surprise gets a note", "[import]") {
  CHECK(import_column("17\n40000\n").notes.empty());
  CHECK(contains(import_column("17\n4000000000\n").notes.at(0), "run to 4,000,000,000"));
  CHECK(contains(
      import_texts({"k,id\n1,1\n,2\n,3\n"}, {.columns = {"id"}, .bag_by = "k"}).notes.at(0),
      R"(0.csv:3: column "k" is empty here and in 2 rows)"));
}

TEST_CASE("a list in a cell is not mistaken for one id", "[import]") {
  const std::string list = GENERATE("\"[1, 2]\"", "[]", "1|2", "1 2");
  CHECK_ERROR(import_column("7\n" + list + "\n"), "looks like a list");
  CHECK(import_column("7\n" + list + "\n", {.ids = IdMode::dense}).raw_ids.size() == 2);
}

TEST_CASE("a tables file gives each table its settings, and lets columns share one", "[import]") {
  const Imported trace = import_texts({"user,seen,bought\n3,a,b\n4,b,z\n"}, {.dim = 16}, R"(
    [[table]]
    name = "items"
    columns = ["seen", "bought"]
    dtype = "bf16"
    pooling = "mean"
    module = "mch"
    [[table]]
    name = "user"
    rows = 1_000
    dim = 4
    placement = "device"
  )");
  CHECK(trace.schema.tables ==
        std::vector<TableSpec>{{"items", 3, 16, DType::bf16, Pooling::mean, Placement::cached,
                                Module::mch, IdMode::dense, true},
                               {"user", 1000, 4, DType::fp32, Pooling::sum, Placement::device,
                                Module::dense, IdMode::modulo}});
  CHECK(trace.schema.feature_table_map() == std::vector{0, 0, 1});
  CHECK(trace.rows.at(0).sparse.indices == Ids{0, 1, 1, 2, 3, 4});
}

TEST_CASE("a bad tables file is refused with its line", "[import]") {
  const auto with = [](const std::string& tables) {
    import_texts({"id\n1\n"}, {.columns = {"id"}}, tables);
  };
  CHECK_ERROR(with("[[table]]\nname = 'id'\nheight = 5"),
              "tables.toml:3: \"height\" is not a setting");
  CHECK_ERROR(with("[[table]]\nname = 'id'\ndim = 4097"), "tables.toml:3: dim");
  CHECK_ERROR(with("[[table]]\nname = 'id'\ndtype = 'int64'"), "choose from fp32, fp16, bf16)");
  CHECK_ERROR(with("[[table]]\nname = 'idd'"), "\"idd\": is not among --columns");
  CHECK_ERROR(with("[[table]\n"), "tables.toml:1: is not TOML");
}

TEST_CASE("bad text is refused with its line, and leaves no output", "[import]") {
  CHECK_ERROR(
      import_column("1\n9\n", {.ids = IdMode::identity, .rows = 5}),
      "0.csv:3: column \"id\": has id 9, but the table has 5 rows (hint: pass --ids modulo");
  CHECK_ERROR(import_column("1\n-1\n", {.ids = IdMode::identity}), "0.csv:3: ");
  CHECK_ERROR(import_column("1\n2\n", {.ids = IdMode::dense, .rows = 1}), "more distinct ids");
  CHECK_ERROR(import_column("1\n", {.ids = IdMode::modulo}), "has no height");
  CHECK_ERROR(import_column("1\n1.23E+18\n"),
              "0.csv:3: column \"id\": \"1.23E+18\" is in scientific");
  CHECK_ERROR(import_column("\"a\nb\"\n1,2\n"), "0.csv:4: has 2 fields, but the header has 1");
  CHECK_ERROR(import_column("1\n\"2\n3\n"), "0.csv:3: a quoted field never ends");
  CHECK_ERROR(import_column("1\nid\n2\n"), "0.csv:3: repeats the header");
  CHECK_ERROR(import_column(std::string("1\n\0\0", 4)), "0.csv:3: holds a zero byte");
  CHECK_ERROR(import_column(std::string(17 << 20, '1')), "longer than 16 MiB");
  CHECK_ERROR(import_column(""), "has no rows");
  CHECK_ERROR(import_texts({"a,b\n1,2\n"}, {.columns = {"c"}}), R"(its first line names "a", "b")");
  CHECK_ERROR(import_texts({"a,a\n1,2\n"}, {.columns = {"a"}}), "has 2 columns named");
  CHECK_ERROR(import_texts({"a,b;c\n1,2;3\n"}, {.columns = {"a"}}), "--delimiter");
}

TEST_CASE("gzip that is cut anywhere is refused", "[import]") {
  std::string text = "id\n";
  for (int i = 0; i < 40; ++i) text += std::to_string(i * 7919) + "\n";
  const std::string whole = gzipped(text);
  for (std::size_t size = 2; size < whole.size(); ++size) {
    CHECK_ERROR(import_texts({whole.substr(0, size)}, {.columns = {"id"}}), "truncated or damaged");
  }
}

}  // namespace
}  // namespace embsim::test
