#include <hdf5.h>

#include "core/base/files.h"
#include "tests/support/support.h"
#include "traces/format.h"
#include "traces/hdf5_file.h"

namespace embsim::test {
namespace {

namespace fs = std::filesystem;
using Ids = std::vector<std::int64_t>;

/// Uses every part of the format. The traces in tests/data hold the same.
TraceSchema full_schema() {
  return {.tables = {{"users", 0, 8, DType::fp16, Pooling::mean, Placement::device},
                     {.name = "items", .module = Module::kv, .ids = IdMode::dense},
                     {.name = "shops", .rows = 10, .ids = IdMode::modulo}},
          .features = {{"user", 0}, {"seen", 1}, {"bought", 1}, {"shop", 2}},
          .vbe_ranks = 2,
          .has_weights = true,
          .has_timestamps = true,
          .has_labels = true,
          .dense_features = 2};
}

std::vector<TraceBatch> full_batches() {
  constexpr RawId kLowest = std::numeric_limits<RawId>::min();
  return {{.samples = 2,
           .sparse = {BatchShape::variable({{1, 1}, {1, 0}, {0, 1}, {1, 0}}),
                      {41, kPruned, 900, -1, kLowest, 900, 23, -3},
                      {0, 1, 2, 4, 6, 8},
                      {1, 2, 3, 4, 5, 6, 7, 0.5}},
           .timestamps = {1700000000, 1700000001},
           .labels = {0, 1},
           .dense = {0.25, -1, 3, 4}},
          {.sparse = {BatchShape::variable({{0, 0}, {0, 0}, {0, 0}, {0, 0}})}}};
}

void write_trace(const fs::path& path, const TraceSchema& schema,
                 const std::vector<TraceBatch>& batches) {
  TraceWriter writer(path, schema);
  for (const TraceBatch& batch : batches) writer.append(batch);
  writer.finish();
}

void check_full_trace(const fs::path& path) {
  TraceSchema schema = full_schema();
  schema.tables[0].rows = 42;
  schema.tables[1].rows = 3;
  schema.tables[0].rows_inferred = schema.tables[1].rows_inferred = true;
  CHECK(TraceReader(path).schema() == schema);
  CHECK(read_all(path, /*raw=*/true) == full_batches());
  CHECK(read_all(path).at(0).sparse.indices == Ids{41, kPruned, 0, 1, 2, 0, 3, 7});
}

TEST_CASE("a trace gives back all that was written", "[trace]") {
  const Scratch scratch;
  write_trace(scratch / "t.h5", full_schema(), full_batches());
  check_full_trace(scratch / "t.h5");
}

TEST_CASE("the batches of a long trace can be read in any order", "[trace]") {
  const Scratch scratch;
  std::vector<TraceBatch> batches;
  for (std::int64_t b = 0; b < 2100; ++b)
    batches.push_back({1, {BatchShape::fixed(1, 1), Ids(b % 3 + 1, b), {0, b % 3 + 1}}});
  write_trace(scratch / "t.h5", {.tables = {{"t", 2100, 1}}, .features = {{"t", 0}}}, batches);
  CHECK(read_all(scratch / "t.h5") == batches);
  TraceReader trace(scratch / "t.h5");
  for (TraceBatch batch; const std::int64_t b : {2099, 0, 1023, 1024, 1022}) {
    trace.read(b, batch);
    CHECK(batch == batches[b]);
  }
}

TEST_CASE("a stored trace of each format version opens whole", "[trace]") {
  check_full_trace(source_file("data/trace_v1.h5"));
  check_full_trace(source_file("data/trace_v2.h5"));
  CHECK(TraceReader(source_file("data/trace_v1.h5")).digest() ==
        TraceReader(source_file("data/trace_v2.h5")).digest());
}

/// One table of 10 rows, and two batches.
fs::path small_trace(const Scratch& scratch) {
  const TraceBatch batch{2, {BatchShape::fixed(1, 2), {1, 2, 3}, {0, 1, 3}}};
  write_trace(scratch / "t.h5", {{{"t", 10}}, {{"f", 0}}}, {batch, batch});
  return scratch / "t.h5";
}

template <class Edit>
void edit(const fs::path& path, const Edit& change) {
  const hdf5::Handle file(H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
  REQUIRE(change(file) >= 0);
}

void overwrite(const fs::path& path, const char* array, const Ids& values) {
  edit(path, [&](hid_t file) {
    return H5Dwrite(hdf5::Handle(H5Dopen2(file, array, H5P_DEFAULT)), H5T_NATIVE_INT64, H5S_ALL,
                    H5S_ALL, H5P_DEFAULT, values.data());
  });
}

TEST_CASE("a batch's checksum sees the order of its ids", "[trace]") {
  const Scratch scratch;
  overwrite(small_trace(scratch), "ids", {1, 2, 3, 2, 1, 3});
  CHECK_ERROR(read_all(scratch / "t.h5"), "batch 1");
}

TEST_CASE("a schema that is nested without end is refused", "[trace]") {
  CHECK_ERROR(trace_format::schema_from_json(R"({"tables": )" + std::string(100'000, '[')),
              "is nested too deeply");
}

TEST_CASE("ids at the edge of int32 come back whole, whichever way they are stored", "[trace]") {
  const Scratch scratch;
  const std::int64_t rows = (std::int64_t{1} << 31) + GENERATE(0, 1);
  const TraceBatch batch{1, {BatchShape::fixed(1, 1), {kPruned, rows - 1}, {0, 2}}};
  write_trace(scratch / "t.h5", {{{"t", rows}}, {{"f", 0}}}, {batch});
  CHECK(read_all(scratch / "t.h5") == std::vector{batch});
}

TEST_CASE("a trace with bad content is refused, with the batch and the place", "[trace]") {
  const Scratch scratch;
  const fs::path path = small_trace(scratch);
  SECTION("offsets that fall") {
    overwrite(path, "offsets", {0, 1, 3, 0, 4, 3});
    CHECK_ERROR(read_all(path), "t.h5: batch 1: offsets[2]: is 3, less than the 4 before it");
  }
  SECTION("an id beyond its table") {
    overwrite(path, "ids", {1, 2, 3, 1, 10, 3});
    CHECK_ERROR(read_all(path),
                R"(batch 1: ids[1]: feature "f" has id 10, but table "t" has 10 rows)");
  }
  SECTION("an id that has changed") {
    overwrite(path, "ids", {1, 2, 3, 1, 9, 3});
    CHECK_ERROR(read_all(path), "batch 1: checksum");
    edit(path, [](hid_t file) { return H5Ldelete(file, "checksums", H5P_DEFAULT); });
    CHECK(read_all(path).at(1).sparse.indices == Ids{1, 9, 3});
  }
  SECTION("batches that overlap") {
    overwrite(path, "id_starts", {0, 7, 6});
    CHECK_ERROR(read_all(path), "/ids has 6 elements");
  }
  SECTION("a missing array") {
    edit(path, [](hid_t file) { return H5Ldelete(file, "ids", H5P_DEFAULT); });
    CHECK_ERROR(read_all(path), "/ids is missing");
  }
  SECTION("an array that the schema does not declare") {
    edit(path, [](hid_t file) {
      return H5Lmove(file, "checksums", file, "batch_sizes", H5P_DEFAULT, H5P_DEFAULT);
    });
    CHECK_ERROR(read_all(path), "has /batch_sizes, but its schema does not say so");
  }
  SECTION("a later version") {
    edit(path, [](hid_t file) {
      const int version = 3;
      return H5Awrite(hdf5::Handle(H5Aopen(file, "version", H5P_DEFAULT)), H5T_NATIVE_INT,
                      &version);
    });
    CHECK_ERROR(read_all(path), "has format version 3");
  }
}

TEST_CASE("a misspelt key of the schema is refused", "[trace]") {
  CHECK_ERROR(trace_format::schema_from_json(R"({"features": [{"name": "f", "table": 0}],
      "tables": [{"name": "t", "rows": 5, "placment": "device"}]})"),
              R"(schema.tables[0]: has the unknown key "placment")");
}

TEST_CASE("reading a trace leaves HDF5's error printer to the program", "[trace]") {
  const Scratch scratch;
  const H5E_auto2_t count = [](hid_t /*stack*/, void* calls) {
    return ++*static_cast<int*>(calls);
  };
  int calls = 0;
  H5Eset_auto2(H5E_DEFAULT, count, &calls);
  CHECK_ERROR(read_all(scratch.write("cut.h5", read_file(small_trace(scratch)).substr(0, 99))),
              "cut");
  CHECK(calls == 0);
  H5Fclose(-1);
  CHECK(calls == 1);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

TEST_CASE("a truncated or damaged trace is never misread", "[trace]") {
  const Scratch scratch;
  const std::string whole =
      read_file(source_file(GENERATE("data/trace_v1.h5", "data/trace_v2.h5")));
  for (std::size_t size = 0; size < whole.size(); size += 211) {
    CHECK_ERROR(read_all(scratch.write("cut.h5", whole.substr(0, size))), "cut.h5: ");
  }
  CHECK_ERROR(read_all(scratch.write("cut.h5", whole.substr(0, whole.size() - 1))), "truncated");

  for (std::size_t at = 0; at < whole.size(); at += 13) {
    std::string damaged = whole;
    damaged[at] ^= 0x10;
    const std::string outcome = error_of([&] { read_all(scratch.write("bit.h5", damaged), true); });
    INFO("byte " << at);
    if (outcome == "no error") REQUIRE(read_all(scratch / "bit.h5", true) == full_batches());
  }
}

TEST_CASE("a writer leaves nothing until it finishes, and outlives a refused batch", "[trace]") {
  const Scratch scratch;
  const TraceSchema schema{{{"t", 10}}, {{"f", 0}}};
  TraceWriter(scratch / "abandoned.h5", schema).append({1, {BatchShape::fixed(1, 1), {1}, {0, 1}}});
  CHECK(scratch.files().empty());

  TraceWriter writer(scratch / "t.h5",
                     {{{.name = "t", .rows = 2, .ids = IdMode::dense}}, {{"f", 0}}});
  CHECK_ERROR(writer.append({1, {BatchShape::fixed(1, 1), {7, 8, 9}, {0, 3}}}),
              "batch 0: table \"t\": has more distinct ids");
  writer.append({1, {BatchShape::fixed(1, 1), {9, 6}, {0, 2}}});
  writer.finish();
  CHECK(read_all(scratch / "t.h5").at(0).sparse.indices == Ids{0, 1});
}

}  // namespace
}  // namespace embsim::test
