#include <cmath>
#include <numeric>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/portable/random.h"
#include "embsim/trace_export.h"
#include "embsim/trace_generate.h"
#include "tests/traces/importing.h"
#include "traces/oracle_general.h"

namespace embsim::test {
namespace {

using Floats = std::vector<float>;

std::string integers(const std::string& shape, const Ids& values) {
  return npy_bytes("<i8", shape, values);
}

/// Two rows. Column Cn has the ids 0x10000000 + n and 0xa0000000, but for an empty C26 in the
/// second.
std::string criteo(const std::string& between, bool labelled = true) {
  std::string text;
  for (const int row : {0, 1}) {
    std::vector<std::string> cells(labelled ? 1 : 0, std::to_string(row));
    for (int n = 1; n <= 13; ++n) cells.push_back(n == 2 ? "" : std::to_string(n - 2));
    for (int n = 1; n <= 26; ++n)
      cells.push_back(row == 0 ? fmt::format("{:x}", 0x10000000 + n) : n < 26 ? "A0000000" : "");
    text += joined(cells, between) + "\n";
  }
  return text;
}

TEST_CASE("Criteo's log keeps its labels and dense values, with or without a header", "[import]") {
  const Imported raw = import_texts({criteo("\t")});
  CHECK(raw.format == "criteo");
  CHECK(raw.schema.tables.at(25).name == "C26");
  CHECK(raw.raw_ids.size() == 51);
  CHECK(raw.raw_ids.at(1) == 0xa0000000);
  CHECK(import_texts({criteo("\t").substr(0, criteo("\t").find('\n'))}).raw_ids.at(0) ==
        0x10000001);
  const TraceBatch& batch = raw.rows.at(0);
  CHECK(batch.labels == Floats{0, 1});
  CHECK((batch.dense.at(0) == -1 && std::isnan(batch.dense.at(1)) && batch.dense.at(25) == 11));

  std::string header = "Label";
  for (int n = 1; n <= 39; ++n)
    header += n <= 13 ? fmt::format(",I{}", n) : fmt::format(",c{}", n - 13);
  CHECK(import_texts({header + "\n" + criteo(",")}).bytes == raw.bytes);
  std::string padded = "Day 0" + std::string(40, '\t') + "\n";
  for (const char c : criteo("\t")) padded += c == '\n' ? "\t\n" : std::string(1, c);
  CHECK(import_texts({padded}).bytes == raw.bytes);
  CHECK_FALSE(import_texts({criteo("\t", false)}).schema.has_labels);
  CHECK(import_texts({criteo("\t")}, {.columns = {"C2", "15"}}).raw_ids.at(2) == 0x10000001);
  CHECK_ERROR(import_texts({"1\t2\n"}, {.format = "criteo"}), "it needs 39 or 40 fields");
  CHECK(import_texts({criteo("\t")}, {.columns = {"1"}, .format = "tsv"}).schema.dense_features ==
        0);
}

TEST_CASE("MovieLens in its three spellings gives one trace", "[import]") {
  const Imported trace = import_texts({"196\t242\t3\t881250949\n186\t302\t4\t891717742\n"});
  CHECK(trace.rows ==
        std::vector<TraceBatch>{{2,
                                 {BatchShape::fixed(2, 2), {196, 186, 242, 302}, {0, 1, 2, 3, 4}},
                                 {881250949, 891717742},
                                 {3, 4}}});
  CHECK(import_texts({"196::242::3::881250949\n186::302::4::891717742\n"}).bytes == trace.bytes);
  CHECK(import_texts(
            {"userId,movieId,rating,timestamp\n196,242,3.0,881250949\n186,302,4.0,891717742\n"})
            .bytes == trace.bytes);
}

TEST_CASE("a path in JSON Lines gathers every value under it", "[import]") {
  const std::string text =
      R"({"events": [{"aid": 1, "ts": 5}, {"aid": [2, [3]], "ts": 6}], "label": true, "dense": [1, 2.5]}
{"events": [{"aid": null, "ts": 7}], "label": 0, "dense": [3, 4], "late": 18446744073709551617}
)";
  CHECK(import_texts({text}).rows ==
        std::vector<TraceBatch>{
            {2, {BatchShape::fixed(1, 2), {1, 2, 3}, {0, 3, 3}}, {5, 7}, {1, 0}, {1, 2.5, 3, 4}}});
  CHECK(import_texts({text}, {.columns = {"late"}}).raw_ids ==
        import_column("18446744073709551617\n").raw_ids);
  CHECK_ERROR(import_texts({text}, {.columns = {"events"}}),
              R"(no line has a value under "events")");
  CHECK_ERROR(import_texts({text + R"({"events": [{"ts": 1}], "dense": [1]})"}),
              "0.csv:3: has 1 dense value, but the first row has 2");
  CHECK_ERROR(import_texts({text + "{\"a\": 1} 2"}), "0.csv:3: is not JSON at byte");
  CHECK_ERROR(import_texts({std::string("{\"id\": 1}\n") + '\0'}), "0.csv:2: holds a zero byte");
  CHECK_ERROR(import_texts({"{\"id\": " + std::string(100'000, '[')}), "nested more than 64 deep");
}

TEST_CASE("TorchRec's arrays for Criteo bring their siblings", "[import]") {
  Ids sparse(52);
  std::iota(sparse.begin(), sparse.end(), 0);
  const Files day{{"day_0_sparse.npy", integers("(2, 26)", sparse)},
                  {"day_0_labels.npy", npy_bytes("<i4", "(2, 1)", std::vector{0, 1})},
                  {"day_0_dense.npy", npy_bytes("<f4", "(2, 13)", Floats(26, 2))}};
  const Imported trace = import_files(day, {}, 1);
  CHECK(trace.schema.tables.at(1).name == "C2");
  CHECK(trace.schema.dense_features == 13);
  CHECK(trace.rows.at(0).labels == Floats{0, 1});
  CHECK((trace.raw_ids.at(2) == 1 && trace.raw_ids.at(3) == 27));
  CHECK(import_files(day).bytes == trace.bytes);
  CHECK_ERROR(import_files({day[0], {"day_0_labels.npy", integers("(3,)", {0, 1, 0})}}),
              "day_0_labels.npy: has 3 rows");
}

TEST_CASE("multi-hot archives are read in the order of their numbers", "[import]") {
  Files members;
  for (int f = 10; f >= 0; --f)
    members.emplace_back(fmt::format("{}.npy", f),
                         npy_bytes("<i4", "(2, 2)", std::vector{f, 20, 30, 40}));
  const std::string archive = zipped(members, GENERATE(false, true));
  const Imported trace = import_files({{"a.npz", archive}}, {.columns = {"11", "3"}});
  CHECK(trace.rows.at(0).sparse ==
        JaggedBatch{BatchShape::fixed(2, 2), {10, 20, 30, 40, 2, 20, 30, 40}, {0, 2, 4, 6, 8}});
  members.erase(members.begin() + 5);
  CHECK_ERROR(import_files({{"a.npz", zipped(members, false)}}), ".npy, but no 5.npy");
}

TEST_CASE("indices come with offsets or lengths, in any type, order and wrapping", "[import]") {
  const std::string indices = integers("(5,)", {1, 2, 3, kPruned, 5});
  const std::string offsets = integers("(5,)", {0, 2, 2, 3, 5});
  std::string fortran = npy_bytes("<i4", "(2, 2)", std::vector{2, 1, 0, 2});
  fortran.replace(fortran.find("False"), 5, "True ");
  const Files files = GENERATE_COPY(
      Files{{"indices.npy", indices}, {"offsets.npy", offsets}},
      Files{{"a_offsets.npy", integers("(4,)", {0, 2, 2, 3})},
            {"a_indices.npy.gz", gzipped(indices)}},
      Files{{"indices.npy", npy_bytes("<f4", "(5,)", Floats{1, 2, 3, -1, 5})},
            {"lengths.npy", fortran}},
      Files{{"indices.npy", indices},
            {"lengths.npy", npy_bytes(">i4", "(4,)", std::vector{2 << 24, 0, 1 << 24, 2 << 24})}},
      Files{{"a.npz", zipped({{"indices.npy", indices}, {"offsets.npy", offsets}}, true)}});
  CHECK(import_files(files, {.batch_size = 1, .features = 2}).rows ==
        std::vector<TraceBatch>{{1, {BatchShape::fixed(2, 1), {1, 2, 3}, {0, 2, 3}}},
                                {1, {BatchShape::fixed(2, 1), {kPruned, 5}, {0, 0, 2}}}});
  CHECK_ERROR(import_files(files, {.rows = 9}), "holds -1, a pruned id");
}

TEST_CASE("bad arrays are refused, whatever size they declare", "[import]") {
  const auto with_offsets = [](const Ids& offsets) {
    import_files(
        {{"indices.npy", integers("(2,)", {1, 2})}, {"offsets.npy", integers("(3,)", offsets)}});
  };
  CHECK_ERROR(with_offsets({0, 3, 2}), "offsets.npy: bag 0: does not follow");
  CHECK_ERROR(with_offsets({1, 1, 2}), "offsets.npy: bag 0: does not follow");
  const std::string huge = integers("(1000000000000,)", {1});
  CHECK_ERROR(import_files({{"a.npy", huge}}), "holds 8 bytes of data");
  CHECK_ERROR(import_files({{"a.npy", gzipped(huge)}}), "holds 8 bytes of data");
  CHECK_ERROR(import_files({{"a.npy", integers("(1, 70000)", Ids(70'000))}}),
              "at most 65,536 in a row");
  CHECK_ERROR(import_files({{"a.npy", npy_bytes("<f4", "(1,)", Floats{2e7})}}),
              "may have lost digits");
  CHECK_ERROR(import_files({{"a.npy", integers("(1,)", {1})}}, {.delimiter = ","}),
              "delimiter: does not apply");
}

TEST_CASE("exported arrays import to the same batches", "[export]") {
  const Scratch scratch;
  TraceWriter writer(scratch / "t.h5", {.tables = {{"a"}, {"b"}},
                                        .features = {{"a", 0}, {"b", 1}},
                                        .has_weights = true,
                                        .has_timestamps = true,
                                        .has_labels = true,
                                        .dense_features = 2});
  writer.append({2,
                 {BatchShape::fixed(2, 2), {1, kPruned, 3}, {0, 2, 2, 2, 3}, {.5, 1, 2}},
                 {7, 8},
                 {0, 1},
                 {1, 2, 3, 4}});
  writer.append({1, {BatchShape::fixed(2, 1), {4, 5, 6}, {0, 1, 3}, {3, 4, 5}}, {9}, {1}, {5, 6}});
  writer.finish();
  TraceReader trace(scratch / "t.h5");
  import_trace({.files = export_trace(trace, {}, scratch / "x.npy").files, .batch_size = 2},
               scratch / "again.h5");
  CHECK(read_all(scratch / "again.h5") == read_all(scratch / "t.h5"));
  generate_trace({.tables = 1, .batches = 1}, scratch / "bare.h5");
  TraceReader bare(scratch / "bare.h5");
  CHECK_ERROR(export_trace(bare, {}, scratch / "x.npy"), "x_weights.npy: would pass for part");
}

TEST_CASE("oracleGeneral has each request's next, and imports whatever its name", "[export]") {
  const Scratch scratch;
  generate_trace({.tables = 2, .rows = 9, .pooling = 2, .batch_size = 3, .batches = 4},
                 scratch / "t.h5");
  TraceReader trace(scratch / "t.h5");
  export_trace(trace, {}, scratch / "t.oracleGeneral");
  const std::string bytes = read_file(scratch / "t.oracleGeneral");
  const Imported again = import_files({{"x", zstd_of(bytes)}});
  REQUIRE(again.format == "oracleGeneral");
  const Ids& ids = again.raw_ids;
  for (std::int64_t i = 0; i < 48; ++i) {
    CHECK(ids.at(i) ==
          read_all(scratch / "t.h5")[i / 12].sparse.indices[i % 12] + (i % 12 < 6 ? 0 : 9));
    const auto next = std::find(ids.begin() + i + 1, ids.end(), ids[i]);
    CHECK(std::int64_t{reinterpret_cast<const OracleRequest*>(bytes.data())[i].next} ==
          (next == ids.end() ? -1 : next - ids.begin() + 1));
  }
  CHECK_ERROR(import_files({{"x", bytes.substr(0, 100)}}), "ends within request 5");
}

/// Whatever becomes of a file, an import gives a sound trace or an `Error`.
void fuzz(std::uint64_t seed, int rounds) {
  const std::string indices = integers("(3,)", {1, 2, 3});
  const std::vector<OracleRequest> requests{{1, 7, 1, 2}, {2, 7, 1, -1}};
  const std::string rows =
      "1;\"a\"\"\n\";2010-12-01 08:26:00+01:00;1\n[2, 3];b;1 Dec 2010 8:26 PM;0,5\n";
  const std::vector<std::string> seeds{
      "Title\nid;k;date;label\n" + rows,
      "id k\n0x1f \"a|b\"\n1e5  c\n",
      criteo("\t"),
      "1::2::3::881250949\r\n",
      "\xff\xfe" + utf16_of("id\n1\n2\n", false),
      R"({"id": [1, {"a": 2}], "ts": 5, "dense": [1]})",
      integers("(2, 2)", {1, 2, 3, 4}),
      zstd_of("id\n1\n"),
      zipped({{"indices.npy", indices}, {"offsets.npy", integers("(3,)", {0, 1, 3})}}, false),
      std::string(reinterpret_cast<const char*>(requests.data()), 48)};
  Random random(seed);
  int imported = 0;
  for (int round = 0; round < rounds; ++round) {
    std::string bytes = seeds[round % seeds.size()];
    for (auto changes = random.between(1, 3); changes > 0 && !bytes.empty(); --changes) {
      const std::size_t at = random.below(std::ssize(bytes));
      const auto c = random.chance(0.3) ? static_cast<char>(random.next())
                                        : "\"\n\r\t ,;|:[]{}-.e09"[random.below(19)];
      switch (random.below(5)) {
        case 0:
          bytes.insert(at, random.pick({1, 1, 70}), c);
          break;
        case 1:
          bytes.erase(at, random.pick({1, 5, 999}));
          break;
        case 2:
          bytes.insert(at, bytes.substr(random.below(std::ssize(bytes)), 9));
          break;
        default:
          bytes[at] = c;
      }
    }
    INFO("round " << round << ": " << printable(bytes));
    ImportOptions options{.batch_size = 2, .threads = 1};
    if (round % seeds.size() < 2 && random.chance(0.5))
      options.sort_by = options.bag_by = random.pick({"k", "2", "date"});
    const Scratch scratch;
    options.files = {scratch.write("f", bytes)};
    if (error_of([&] { import_trace(options, scratch / "t.h5"); }) != "no error") continue;
    REQUIRE_FALSE(read_all(scratch / "t.h5", true).empty());
    ++imported;
  }
  CHECK((imported > rounds / 10 && imported < rounds));
}

TEST_CASE("damaged files of every format end in a trace or an error", "[import][fuzz]") {
  fuzz(0, 2000);
}
TEST_CASE("so do many more", "[import][.long]") { fuzz(1, 40'000); }

}  // namespace
}  // namespace embsim::test
