#include <numeric>

#include "core/base/text.h"
#include "tests/traces/importing.h"
#include "traces/import/inferred_schema.h"

namespace embsim::test {
namespace {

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
  const std::string clean = "id,note\n10,a\n20,b\n";
  const std::string text = GENERATE_COPY(
      as<std::string>(), "id,note\n10,a\n20,b", "\xef\xbb\xbfid,note\r\n10,a\r\n20,b\r\n",
      "id,note\r10,a\r20,b\r", "id\tnote\n10\ta,b\n20\t\n", "id;note\n10;1,5\n20;b\n",
      "id|note\n10|a\n20|b\n", "id::note\n10::a:b\n20::\n",
      "  id   note\n  10 \t a\n  20   \"b c\"  \n", "\n ID , note\n\n 10 , a\n  \n20.0,b\n\n",
      "id,note\n10,a,\n,\n20,b,,\n", "\"id\",\"note\"\n\"10\",\"a,\"\"b\"\"\nc\"\n020,5\" disk\n",
      "Clicks by id, 2024\n\nMade today\n" + clean, "Report,\n,\n" + clean,
      "sep=;\nid;note\n10;a\n20;b\n", "note,id\nid,10\nb,20\n", "\xff\xfe" + utf16_of(clean, false),
      "\xfe\xff" + utf16_of(clean, true), gzipped("\xff\xfe" + utf16_of(clean, false)),
      gzipped("id,note\n10,a\n") + gzipped("20,b\n"),
      zstd_of("id,note\n10,a\n") + zstd_of("20,b\n"),
      "{\"ID\": 10}\r\n\r\n{\"ID\": 20.0, \"more\": {\"id\": 1}}");
  INFO(printable(text));
  CHECK(import_texts({text}, {.columns = {"id"}}).bytes ==
        import_texts({clean}, {.columns = {"id"}}).bytes);
}

TEST_CASE("a header is told from data, and columns have numbers too", "[import]") {
  const std::string text =
      GENERATE(as<std::string>(), "7,10\n8,20\n", "a,b\n7,10\n8,20\n", "# made today\n7 10\n8 20\n",
               "x,10\ny,20\n", "Title\nuser;item\n7;10\n8;20\n", "1|2\t10\n3|4\t20\n");
  INFO(text);
  CHECK(import_texts({text}, {.columns = {"2"}}).raw_ids == Ids{10, 20});
  CHECK(import_texts({"10\n20"}).raw_ids == Ids{10, 20});
  CHECK(import_texts({"My export\nitem_id\n10\n20"}).raw_ids == Ids{10, 20});
  CHECK(import_texts({"ab\n10\n20"}).raw_ids == Ids{0xab, 0x10, 0x20});
  CHECK(import_texts({"New York\nParis\nRome\n"}).raw_ids.size() == 3);
  CHECK(import_texts({"city\nParis\n"}, {.header = true}).raw_ids.size() == 1);
  CHECK_ERROR(import_texts({"0,1,2\n5,6,7\n"}, {.columns = {"2"}}), "could be a header or data");
}

TEST_CASE("the header is found by its names, below any title and as other programs write it",
          "[import]") {
  const std::string rows = "1,10\n2,20\n";
  const std::string text = GENERATE_COPY(
      as<std::string>(), "2024\nn,item_id\n" + rows, "Sales report, December\nn,item_id\n" + rows,
      "Exported,2024-01-05\nn,item_id\n" + rows, "Export,by user id\nn,item_id\n" + rows,
      "n,item_id,\n" + rows, "n,item_id\n1,10,\n2,20,\n", "n,ITEMID\n" + rows,
      "\"x\" \"item_id\"\n\"1\" 5 10\n\"2\" 5 20\n", " n | item_id\n---+------\n 1 | 10\n 2 | 20\n",
      "1.000000000000000000e+01\n2.000000000000000000e+01\n");
  INFO(text);
  CHECK(import_texts({text}).raw_ids == Ids{10, 20});
}

TEST_CASE("a guess about the header is said aloud", "[import]") {
  const ImportOptions second{.columns = {"2"}};
  CHECK(contains(import_texts({"user,item\nann,pear\n"}, second).notes.at(0),
                 "\"user, item\" is read as data"));
  CHECK(contains(import_texts({",0\n0,10\n"}, second).notes.at(0), "is read as the header"));
  CHECK(import_texts({"034545104X\n0155061224\n0446520802\n"}).raw_ids.size() == 3);
  CHECK(import_texts({"user,item\n1,2\n", "user,item\n"}, second).raw_ids == Ids{2});
}

TEST_CASE("a damaged table is refused, and not read as one column", "[import]") {
  std::string rows;
  for (int row = 0; row < 30; ++row) rows += "1,7,x\n";
  const ImportOptions first{.columns = {"1"}};
  CHECK_ERROR(import_texts({"5,x\n" + rows}, first),
              "0.csv:2: has 3 fields, but the first row has 2");
  CHECK_ERROR(import_texts({"1\t\"Great\" film\n2\tx\n"}, first), "0.csv:1: text follows");
  CHECK_ERROR(import_texts({"user_id item_id x\n1 2 3\n4  6\n"}), "0.csv:3: has 2 fields");
  CHECK_ERROR(import_texts({"# made today\n{\"id\": 1}\n"}), "0.csv:1: is not a JSON object");
}

TEST_CASE("a row of totals and a Markdown fence are not read as ids", "[import]") {
  CHECK_ERROR(import_texts({"user_id,item_id\n1,7\n2,8\nGrand Total,15\n"}),
              "0.csv:4: column \"user_id\": \"Grand Total\" stands among numbers");
  CHECK(import_column("1\n2\nTotal\n", {.ids = IdMode::dense}).rows.at(0).samples == 3);
  CHECK(import_column("Total Recall\nSolaris\n1984\n").rows.at(0).samples == 3);
  CHECK_ERROR(import_texts({"```csv\nuser_id,item_id\n1,7\n```\n"}), "0.csv:1: is a Markdown");
}

TEST_CASE("what a spreadsheet has done to an id is refused in any column of numbers", "[import]") {
  CHECK_ERROR(import_column("68fd1e64\n80e26c9b\n6.23E+11\n"),
              "0.csv:4: column \"id\": \"6.23E+11\" is in scientific");
  CHECK_ERROR(import_column("1\n2\n3\n85123Z\n1.23457e+06\n"), "is in scientific");
  CHECK_ERROR(import_texts({"k,id\n1.23E+18,1\n"}, {.bag_by = "k"}),
              "the key may have lost digits");
  CHECK_ERROR(import_column("1.000\n1\n"), "a point between thousands");
  CHECK_ERROR(import_column("1\n\"1,234.00\"\n"), "could be one number or a list");
  CHECK(import_column("1e+05\n1.2e+07\n").raw_ids == Ids{100'000, 12'000'000});
  CHECK(import_column("1.000\n2.000\n").raw_ids == Ids{1, 2});
  CHECK(import_column("1.0\n\"\"\n3.0\n").rows.at(0).samples == 3);
}

TEST_CASE("an import says how it read its file, and which columns it chose", "[import]") {
  const Imported trace =
      import_texts({"Report\npaid;userId;item_id;Rating;OrderDate\n1;2;3;4,5;2010-12-01\n"});
  CHECK(contains(trace.detected,
                 "with \";\" between fields and a header; ids from userId, item_id; labels from "
                 "Rating; times from OrderDate"));
  CHECK(contains(trace.notes.at(0), "skipped 1 line above the header"));
  CHECK(trace.rows.at(0).labels == std::vector{4.5F});
  CHECK_ERROR(import_texts({"a,b\n1,2\n"}), R"(pass `columns` with some of "a", "b")");
}

TEST_CASE("the trace depends neither on blocks nor on threads", "[import]") {
  std::string text = "k,id,note\r\n";
  for (int row = 0; row < 40'000; ++row)
    text += fmt::format("{},{},\"a\r\n\"\"{}\"\r\n", row / 3, row, std::string(row % 7, ','));
  const auto on = [&](int threads, const std::string& last) {
    return import_texts(
        {text + last},
        {.columns = {"id"}, .bag_by = "k", .batch_size = 20'000, .threads = threads});
  };
  const Imported one = on(1, "");
  CHECK(one.rows.at(0).samples == 13'334);
  Ids expected(40'000);
  std::iota(expected.begin(), expected.end(), 0);
  CHECK(one.raw_ids == expected);
  CHECK(on(3, "").bytes == one.bytes);
  // The last row changes how all are read, and it does so twice.
  CHECK(on(3, "0,a|1,\r\n").raw_ids.at(10) == 16);
  CHECK_ERROR(on(3, "1,2\r\n"), "0.csv:80002: has 2 fields");
}

TEST_CASE("the whole column decides how its ids are read", "[import]") {
  std::string many;
  for (int i = 0; i < 5000; ++i) many += "10\n";
  CHECK(import_column(many).raw_ids.front() == 10);
  CHECK(import_column(many + "Ff\n").raw_ids.front() == 16);
  const Imported text = import_column(many + "NO\n");
  CHECK(text.raw_ids.front() == hash_id("10"));
  CHECK(contains(text.notes.at(0), R"(0.csv:5002: column "id": "NO" is not a decimal)"));

  CHECK(import_column("ab\nAB\n0xab\n").schema.tables[0].rows == 1);
  CHECK(import_column("abx\nABX\n").schema.tables[0].rows == 2);
  CHECK(import_column("ABCDEF0123456789AB\nabcdef0123456789ab\n").raw_ids ==
        Ids(2, hash_id("abcdef0123456789ab")));
  CHECK(import_column("623049e6\nff\n").raw_ids == Ids{0x623049e6, 0xff});
}

TEST_CASE("a word for a missing value is no id among numbers, but is one among words", "[import]") {
  const Imported numbers = import_column("7\nNA\nnan\n8\n");
  CHECK(numbers.rows.at(0).sparse.offsets == Ids{0, 1, 1, 1, 2});
  CHECK(contains(numbers.notes.at(0), "\"NA\" is read as no id, here and in 2 cells"));
  CHECK(import_column("UK\nNA\n").raw_ids.size() == 2);
}

TEST_CASE("every byte is told from a hex digit, at every place of eight", "[import]") {
  for (int byte = 1; byte < 256; ++byte) {
    if (std::string_view("\n\r\t ,;|^\"").find(static_cast<char>(byte)) != std::string_view::npos)
      continue;
    std::string cell = "89abCDEF";
    cell[byte % 8] = static_cast<char>(byte);
    const RawId expected = std::isxdigit(byte) != 0 ? std::stoll(cell, nullptr, 16) : hash_id(cell);
    REQUIRE(import_column("ffffffff\n" + cell + "\n").raw_ids.at(1) == expected);
  }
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
  CHECK(contains(import_texts({"id,k\nP1;P2,1\nP1,1\n"}).notes.at(0), "\"P1;P2\" is one id"));
  CHECK(contains(import_texts({"id,date\n1,NaT\n"}).detected, "left out \"date\""));
  CHECK(contains(import_column("17\n4000000000\n").notes.at(0), "run to 4,000,000,000"));
  CHECK(contains(import_column("u1\nu2\n", {.rows = 50}).notes.at(0), "hashed onto its 50 rows"));
  CHECK(import_column("u1\nu2\n", {.ids = IdMode::modulo, .rows = 50}).notes.empty());
  CHECK(import_column("1\n2\n", {.rows = 50}).notes.empty());
  CHECK(contains(
      import_texts({"k,id\n1,1\n,2\n,3\n"}, {.columns = {"id"}, .bag_by = "k"}).notes.at(0),
      R"(0.csv:3: column "k" is empty here and in 2 rows)"));
}

TEST_CASE("a cell may hold a bag, with a separator of its own", "[import]") {
  const std::string list =
      GENERATE("\"[1, 2]\"", "1|2", "1 2", "\"1,2\"", "1;2", "[1 2]", "\"('1', '2.0')\"", "1^2");
  const Imported trace = import_texts({"id,k\n7,0\n" + list + ",0\n[],0\n"}, {.columns = {"id"}});
  CHECK(trace.rows.at(0).sparse == JaggedBatch{BatchShape::fixed(1, 3), {7, 1, 2}, {0, 1, 3, 3}});
  CHECK(contains(trace.notes.at(0), "are read as lists"));
}

TEST_CASE("words are split only at bars or in brackets, and groups of digits are ambiguous",
          "[import]") {
  const Ids two{hash_id("Film Noir"), hash_id("War")};
  CHECK(import_texts({"k,id\n0,Film Noir|War\n"}, {.columns = {"id"}}).raw_ids == two);
  CHECK(import_column("\"['Film Noir', 'War']\"\n").raw_ids == two);
  CHECK(import_column("Film Noir\nWar\n").raw_ids == two);
  CHECK(import_column("Film Noir/War\n", {.list_separator = '/'}).raw_ids == two);
  CHECK(import_column("a|b\n", {.list_separator = '\0'}).raw_ids == Ids{hash_id("a|b")});
  CHECK(import_texts({"1 2 3\n4\n5 6\n"}).rows.at(0).sparse.offsets == Ids{0, 3, 4, 6});
  CHECK_ERROR(import_column("999\n\"1,234\"\n"), "could be one number or a list");
  CHECK_ERROR(import_texts({"id;k\n17850,0;1\n"}, {.columns = {"id"}}),
              "could be one number or a list");
}

TEST_CASE("the usual spellings of a date give the same time", "[import]") {
  const std::string date =
      GENERATE("1293783960", "1293783960.0", "2010-12-31 08:26:00", "2010-12-31T08:26:00.25Z",
               "2010/12/31 8:26", "2010-12-31T09:26:00+01:00", "2010-12-31 03:26:00 -0500",
               "12/31/2010 8:26", "31/12/2010 08:26", "31.12.2010 08:26", "12/31/10 8:26:00 AM",
               "31-Dec-10 08:26", "Dec 31, 2010 8:26 am", "Fri, 31 December 2010 08:26:00 GMT");
  INFO(date);
  CHECK(import_texts({"id,when\n1,\"" + date + "\"\n"}, {.timestamp = "when"})
            .rows.at(0)
            .timestamps == Ids{1'293'783'960});
}

TEST_CASE("the whole column decides whether days or months come first", "[import]") {
  const auto first = [](const std::string& more, std::optional<bool> day_first = {}) {
    return import_texts({"id,date\n1,2/1/1970\n" + more}, {.day_first = day_first})
               .rows.at(0)
               .timestamps.at(0) /
           86'400;
  };
  CHECK(first("1,13/1/1970\n") == 1);
  CHECK(first("1,1/13/1970\n") == 31);
  CHECK(first("", true) == 1);
  CHECK_ERROR(first(""),
              "0.csv:2: column \"date\": \"2/1/1970\" could have its day or its month first");
  CHECK_ERROR(first("1,13/1/1970\n1,1/13/1970\n"), "0.csv:4: ");
  CHECK_ERROR(first("1,5\n"), "is a number, but");
  CHECK_ERROR(import_texts({"id,t\n1,2010-02-30\n"}, {.timestamp = "t"}),
              "neither a number nor a date");
}

TEST_CASE("sorting is stable, comes before bags, and moves whole rows", "[import]") {
  const auto [early, late] =
      GENERATE(table<std::string, std::string>({{"9", "10"},
                                                {"-1.5", "-1.25"},
                                                {"12/31/2010", "1/2/2011"},
                                                {"2010-01-01 00:00:00.1", "2010-01-01 00:00:00.2"},
                                                {"A9", "B1"}}));
  const Imported trace = import_texts({fmt::format("id,k,x\n1,{1},1\n2,{0},2\n", early, late),
                                       fmt::format("id,k,x\n3,{1},3\n4,{0},\n", early, late)},
                                      {.bag_by = "k", .sort_by = "k", .dense = {{"x"}}});
  CHECK(trace.rows.at(0).sparse == JaggedBatch{BatchShape::fixed(1, 2), {2, 4, 1, 3}, {0, 2, 4}});
  CHECK(trace.rows.at(0).dense == std::vector{2.0F, 1.0F});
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
              "tables.toml:3: has the unknown key \"height\"");
  CHECK_ERROR(with("[[table]]\nname = 'id'\ndim = 4097"), "tables.toml:3: dim");
  CHECK_ERROR(with("[[table]]\nname = 'id'\ndtype = 'int64'"),
              "choose from fp32, fp16, bf16, int8");
  CHECK_ERROR(with("[[table]]\nname = 'idd'"), "\"idd\": is not among `columns`");
  CHECK_ERROR(with("[[table]\n"), "tables.toml:1: is not TOML");
}

TEST_CASE("bad text is refused with its line, and leaves no output", "[import]") {
  CHECK_ERROR(
      import_column("1\n9\n", {.ids = IdMode::identity, .rows = 5}),
      "0.csv:3: column \"id\": has id 9, but the table has 5 rows (hint: pass `ids=modulo`");
  CHECK_ERROR(import_column("1\n-1\n", {.ids = IdMode::identity}), "0.csv:3: ");
  CHECK_ERROR(import_column("1\n2\n", {.ids = IdMode::dense, .rows = 1}), "more distinct ids");
  CHECK_ERROR(import_column("1\n", {.ids = IdMode::modulo}), "has no height");
  CHECK_ERROR(import_column("1\n1.23E+18\n"),
              "0.csv:3: column \"id\": \"1.23E+18\" is in scientific");
  CHECK_ERROR(import_column("1.0\n9007199254740994.0\n"), "may have lost digits");
  CHECK_ERROR(import_texts({"id\n" + std::string(70'000, ';') + "1\n"}, {.delimiter = ";"}),
              "more than 65,536 fields");
  CHECK_ERROR(import_texts({"\xff\xfe" + utf16_of("1\n2\n", false) + "3"}),
              "0.csv: its UTF-16LE is truncated");
  CHECK_ERROR(import_texts({utf16_of("id\n1\n", false)}), "pass `encoding=utf-16le`");
  CHECK_ERROR(import_texts({"PAR1\x15"}), "is Parquet");
  CHECK_ERROR(import_texts({"1\n", "{\"id\": 1}"}), "has another format");
  CHECK_ERROR(import_column("\"a\nb\"\n1,2\n"), "0.csv:4: has 2 fields, but the header has 1");
  CHECK_ERROR(import_column("1\n\"2\n3\n"), "0.csv:3: a quoted field never ends");
  CHECK_ERROR(import_column("1\nid\n2\n"), "0.csv:3: repeats the header");
  CHECK_ERROR(import_column(std::string("1\n\0\0", 4)), "0.csv:3: holds a zero byte");
  CHECK_ERROR(import_column(std::string(17 << 20, '1')), "longer than 16 MiB");
  CHECK_ERROR(import_column(""), "has no rows");
  CHECK_ERROR(import_texts({"a,b\n1,2\n"}, {.columns = {"c"}}), R"(it has "a", "b")");
  CHECK_ERROR(import_texts({"a,a\n1,2\n"}, {.columns = {"a"}}), "has 2 columns named");
  CHECK_ERROR(import_texts({"4,5;6\n1,2;3\n"}, {.columns = {"1"}}), "`delimiter`");
}

TEST_CASE("a compressed file that is cut anywhere is refused", "[import]") {
  std::string text = "id\n";
  for (int i = 0; i < 40; ++i) text += std::to_string(i * 7919) + "\n";
  for (const std::string& whole : {gzipped(text), zstd_of(text)}) {
    for (std::size_t size = 4; size < whole.size(); ++size) {
      CHECK_ERROR(import_texts({whole.substr(0, size)}, {.columns = {"id"}}),
                  "truncated or damaged");
    }
  }
}

}  // namespace
}  // namespace embsim::test
