#include "embsim/check.h"

#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/portable/half.h"
#include "embsim/trace_generate.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

std::vector<fs::path> stored_cases() {
  std::vector<fs::path> paths(fs::directory_iterator(source_file("cases")), {});
  std::sort(paths.begin(), paths.end());
  return paths;
}

CheckResult check_text(const std::string& text) {
  const Scratch scratch;
  return check({.cases = {scratch.write("case.json", text)}, .backends = {"simd"}});
}

std::string forward_case(const std::string& inputs, const std::string& outputs = "{}") {
  return R"({"op": "tbe_forward", "inputs": {"tables": [[[1], [2.001]]], "pooling": "sum", )" +
         inputs + R"(}, "outputs": )" + outputs + "}";
}

TEST_CASE("each stored case passes on every backend", "[cases]") {
  const CheckResult result = check({.cases = stored_cases()});
  CHECK(result.checks.size() == stored_cases().size() * (backend_names().size() + 1));
  for (const Check& one : result.checks) {
    INFO(one.source << " on " << one.backend);
    CHECK(one.failure.empty());
    CHECK(one.values_compared > 0);
  }
}

TEST_CASE("each stored case fails once any one expected value is changed", "[cases]") {
  const fs::path path = GENERATE(from_range(stored_cases()));
  const Json original = Json::parse(read_file(path));
  const Json values = original["outputs"].flatten();
  const std::size_t stride = 1 + values.size() / 60;  // Of a long case, an even sample.
  for (std::size_t seen = 0; const auto& [pointer, value] : values.items()) {
    if (seen++ % stride != 0 || value.is_null()) continue;
    Json changed = original;
    changed["outputs"][Json::json_pointer(pointer)] = value.get<std::int64_t>() + 1;
    const CheckResult result = check_text(changed.dump());
    INFO(path << pointer);
    CHECK_FALSE(result.passed());
    CHECK(result.checks.at(0).backend == "file");
    CHECK(result.checks.at(1).passed());
  }
}

TEST_CASE("a case's output fails if it is NaN, short, or more rounded than its type", "[cases]") {
  const std::string batch = R"("indices": [1], "offsets": [0, 1])";
  CHECK(check_text(forward_case(batch, R"({"output": [[2.001]]})")).passed());
  CHECK(contains(check_text(forward_case(batch, R"({"output": [[NaN]]})")).checks.at(0).failure,
                 "got nan"));
  CHECK(contains(check_text(forward_case(batch, R"({"output": []})")).checks.at(0).failure,
                 "has 0 values, not 1"));
  CHECK_FALSE(check_text(forward_case(batch, R"({"output": [[2]]})")).passed());
  CHECK(check_text(forward_case(batch + R"(, "output_dtype": "bf16")", R"({"output": [[2]]})"))
            .passed());
}

TEST_CASE("a failure says if a narrower output type would explain it", "[cases]") {
  const auto failure = [](const std::string& value) {
    const std::string output = R"({"output": [)" + value + "]}";
    return check_text(forward_case(R"("indices": [1], "offsets": [0, 1])", output))
        .checks.at(0)
        .failure;
  };
  CHECK(contains(failure("2.001953125"), "if output_dtype were fp16"));
  CHECK(contains(failure("2"), "if output_dtype were bf16"));
  CHECK_FALSE(contains(failure("2.0011"), "output_dtype"));
}

TEST_CASE("unique indices may come in FBGEMM's buffers, or cut to their length", "[cases]") {
  const auto passes = [](const std::string& unique_indices) {
    return check_text(R"({"op": "get_unique_indices",
        "inputs": {"linear_indices": [5, 3, 5, 3], "max_indices": 9},
        "outputs": {"length": [2], "unique_indices": )" +
                      unique_indices + "}}")
        .passed();
  };
  CHECK(passes("[3, 5]"));
  CHECK(passes("[3, 5, 77, 0]"));
  CHECK_FALSE(passes("[3, 4, 5, 0]"));
  CHECK_FALSE(passes("[3, 5, 0]"));
}

TEST_CASE("a case's arrays may be npy files beside it", "[cases]") {
  const Scratch scratch;
  scratch.write("table.npy", npy_bytes("<f2", "(2, 1)", std::vector{to_half(2048), to_half(3)}));
  scratch.write("ids.npy", npy_bytes("<i4", "(2,)", std::vector{0, 1}));
  const fs::path path = scratch.write("case.json", R"({"op": "tbe_forward",
      "inputs": {"tables": ["table.npy"], "indices": "ids.npy", "offsets": [0, 2], "pooling": "sum"},
      "outputs": {"output": "out.npy"}})");
  const float output = GENERATE(2052.0F, 2048.0F);
  scratch.write("out.npy", npy_bytes("<f2", "(1, 1)", std::vector{to_half(output)}));
  CHECK(check({.cases = {path}}).passed() == (output == 2052));
}

TEST_CASE("a bad case is an error with its place, not a failed check", "[cases]") {
  CHECK_ERROR(check_text(forward_case(R"("indices": [2], "offsets": [0, 1])")),
              "case.json: indices[0]: feature 0 has id 2, but its table has 2 rows");
  CHECK_ERROR(check_text(forward_case(R"("indices": [1], "offsets": [0, 2])")),
              "case.json: offsets[1]: is 2");
  CHECK_ERROR(check_text(forward_case(R"("indices": [0.5], "offsets": [0, 1])")),
              "inputs.indices[0]: 0.5 is not a whole number");
  CHECK_ERROR(check_text(forward_case(R"("indices": [], "offsets": [0], "weights": [])")),
              "unknown key \"weights\"");
  CHECK_ERROR(check_text(forward_case(R"("indices": [], "offsets": [0], "indices": [])")),
              "indices: is given twice");
  CHECK_ERROR(check_text(forward_case(R"("indices": [])")), "inputs: has no \"offsets\"");
  CHECK_ERROR(check_text(forward_case(R"("indices": [], "offsets": [0])", R"({"out": []})")),
              "outputs: out: is not an output of this tbe_forward");
  CHECK_ERROR(
      check_text(
          R"({"op": "tbe_forward", "inputs": {"pooling": "sum", "tables": [[[1, 2], [3]]]}})"),
      "inputs.tables[0][1]: differs in length");
  const std::string two_bags = R"("indices": [0, 0], "offsets": [0, 1, 2])";
  CHECK_ERROR(check_text(forward_case(two_bags, R"({"output": [[1, 1]]})")), "has 1 row, not 2");
  CHECK_ERROR(check_text(forward_case(two_bags, R"({"output": [[1, 1], []]})")),
              "differs in length");
  CHECK_ERROR(check_text(forward_case(two_bags + R"(, "per_sample_weights": [1, NaN])")),
              "bag 1, column 0: has no right value");
  CHECK_ERROR(check_text(R"({"op": "softmax"})"), "\"softmax\" is not known");
  CHECK_ERROR(check_text("{\n\"op\": }"), "line 2");
  CHECK_ERROR(check_text(std::string(100'000, '[')), "nested too deeply");
}

TEST_CASE("a trace checks every operator on every backend", "[check]") {
  const Scratch scratch;
  generate_trace({.tables = 3,
                  .rows = 500,
                  .pooling = 4,
                  .dim = 12,
                  .batch_size = 40,
                  .batches = 6,
                  .zipf = 1,
                  .vbe_ranks = GENERATE(0, 3),
                  .weighted = true},
                 scratch / "t.h5");
  TraceReader trace(scratch / "t.h5");
  const CheckResult result = check({.trace = &trace});
  CHECK(result.passed());
  CHECK(result.checks.size() == 5 * backend_names().size());
  CHECK(result.checks.at(backend_names().size()).values_compared == trace.lookups());
}

TEST_CASE("a trace's tables may differ in pooling, and be too tall to allocate", "[check]") {
  const Scratch scratch;
  const std::int64_t tall = std::int64_t{1} << 50;
  TraceWriter writer(scratch / "t.h5",
                     {.tables = {{"a", 9, 4, DType::fp16, Pooling::none},
                                 {"b", tall, 4096, DType::fp32, Pooling::mean},
                                 {"c", 9, 6, DType::bf16, Pooling::none, Placement::host}},
                      .features = {{"a", 0}, {"b", 1}, {"c", 2}}});
  writer.append({1, {BatchShape::fixed(3, 1), {8, 2, tall - 1, 3}, {0, 2, 3, 4}}});
  writer.finish();
  TraceReader trace(scratch / "t.h5");
  const CheckResult result = check({.trace = &trace, .backends = {"simd"}});
  CHECK(result.passed());
  CHECK(result.checks.at(0).values_compared == 2 * 4 + 4096 + 6);
  CHECK(contains(result.notes.at(0), "fbgemm-lfu was not checked"));
  CHECK(contains(result.notes.at(1), "1 table cut"));
}

}  // namespace
}  // namespace embsim::test
