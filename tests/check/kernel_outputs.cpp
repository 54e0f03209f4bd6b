#include <cmath>

#include "core/portable/random.h"
#include "embsim/check.h"
#include "tests/support/program.h"

// What `check` tells the author of a kernel.

namespace embsim::test {
namespace {

using Json = nlohmann::json;

/// Rows 0 and 2 of three, in one bag whose gradient is [4, -8].
Json step_of(const std::string& optimizer, const std::string& outputs,
             const std::string& more = "{}") {
  Json step = Json::parse(R"({"op": "tbe_backward", "inputs": {
      "tables": [[[1, 2], [3, 4], [5, 6]]], "indices": [0, 2], "offsets": [0, 2], "pooling": "sum",
      "grad_output": [[4, -8]], "optimizer": {"learning_rate": 0.5}}})");
  step["inputs"]["optimizer"]["name"] = optimizer;
  step["inputs"].merge_patch(Json::parse(more));
  step["outputs"] = Json::parse(outputs);
  return step;
}

CheckResult checked(const Json& step) {
  const Scratch scratch;
  return check({.cases = {scratch.write("case.json", step.dump())}, .backends = {"simd"}});
}

TEST_CASE("each named kernel gets its own verdict, and a shrunk case that still fails", "[cases]") {
  const Scratch folder;
  folder.write("case.json", step_of("exact_sgd", R"({
      "fbgemm": {"tables": [[[-1, 6], [3, 4], [3, 10]]]},
      "mine": {"tables": [[[-1, 6.01], [3, 4], [30, 10]]]}})")
                                .dump());
  const Outcome outcome = shell(folder, "embsim check --case case.json --json -o out");
  REQUIRE(outcome.status == 1);
  const Json checks = Json::parse(outcome.out)["checks"];
  CHECK((checks[0]["backend"] == "fbgemm" && checks[0]["passed"] == true));
  const Json& mine = checks[1];
  CHECK(mine["values_wrong"] == 2);
  CHECK(mine["first_wrong"]["place"] == "table 0, row 0, column 1");
  CHECK(mine["worst_wrong"]["place"] == "table 0, row 2, column 0");
  CHECK(mine["worst_wrong"]["error_over_bound"] > 1e6);

  const std::string shrunk = mine["shrunk_case"];
  CHECK(Json::parse(read_file(folder / shrunk))["inputs"]["tables"] == Json::parse("[[[5, 6]]]"));
  const Outcome again = shell(folder, "embsim check --report page.html --case " + shrunk);
  CHECK(again.status == 1);
  CHECK(contains(again.prose(), "got 30, expected 3"));
  CHECK(contains(again.prose(), "1 of 2 values"));
  CHECK(contains(read_file(folder / "page.html"), "shrunk to"));
}

TEST_CASE("summed gradients may be given for all rows, or for those looked up", "[cases]") {
  const auto passes = [](const std::string& gradients) {
    return checked(step_of("adam", R"({"gradients": [)" + gradients + "]}")).passed();
  };
  CHECK(passes("[[4, -8], [0, 0], [4, -8]]"));
  CHECK(passes("[[4, -8], [4, -8]]"));
  CHECK_FALSE(passes("[[4, -8], [0, 1], [4, -8]]"));
  CHECK_FALSE(passes("[[4, -8], [8, -16]]"));
  CHECK_FALSE(passes("[[4, -8]]"));
}

TEST_CASE("a case that cannot see a scaled gradient gets a warning", "[cases]") {
  const std::string tables = R"("tables": [[[0.5, 2.5], [3, 4], [4.5, 6.5]]])";
  const auto warnings = [](const Json& step) {
    const CheckResult result = checked(step);
    REQUIRE(result.passed());
    return result.warnings;
  };
  for (const char* optimizer : {"adam", "exact_adagrad"}) {
    CHECK(contains(warnings(step_of(optimizer, "{" + tables + "}")).at(0), "constant factor"));
    CHECK(
        warnings(step_of(optimizer, "{" + tables + R"(, "gradients": [[4, -8, 4, -8]]})")).empty());
  }
  CHECK(warnings(step_of("exact_adagrad",
                         "{" + tables + R"(, "state": [{"momentum1": [16, 64, 0, 0, 16, 64]}]})"))
            .empty());
  CHECK(warnings(step_of("exact_adagrad", R"({"tables": [[[0.6, 2.4], [3, 4], [4.6, 6.4]]]})",
                         R"({"step": 2, "state": [{"momentum1": [9, 36, 0, 0, 9, 36]}]})"))
            .empty());
}

TEST_CASE("one table's state does not vouch for another's gradient", "[cases]") {
  const CheckResult result = checked(step_of(
      "exact_adagrad", R"({"tables": [[[0.5]], [[1.5]]], "state": [{"momentum1": [16]}, null]})",
      R"({"tables": [[[1]], [[1]]], "indices": [0, 0], "offsets": [0, 1, 2]})"));
  CHECK(result.passed());
  CHECK(contains(result.warnings.at(0), "for table 1 cannot show"));
}

TEST_CASE("a transposed input is refused, and an unrounded output gets a warning", "[cases]") {
  CHECK_ERROR(checked(step_of("exact_sgd", "{}", R"({"grad_output": [[4], [-8]]})")),
              "grad_output: has 2 rows, not 1");
  CHECK_ERROR(checked(step_of("exact_adagrad", "{}",
                              R"({"state": [{"momentum1": [[0, 0, 0], [0, 0, 0]]}]})")),
              "state[0].momentum1: has rows of width 3, not 2");
  const CheckResult result =
      checked(Json::parse(R"({"op": "tbe_forward", "outputs": {"output": [1.0001]},
      "inputs": {"tables": [[[1]]], "indices": [0], "offsets": [0, 1], "pooling": "sum", "output_dtype": "fp16"}})"));
  CHECK(contains(result.warnings.at(0), "values that fp16 cannot hold"));
}

TEST_CASE("an output that is wrong just as FBGEMM's is says so", "[cases]") {
  const auto departures = [](const Json& step) {
    const CheckResult result = checked(step);
    REQUIRE_FALSE(result.passed());
    return result.checks.at(0).fbgemm_departures;
  };
  const std::string mean = R"({"pooling": "mean", "per_sample_weights": [1, 1]})";
  CHECK(contains(
      departures(step_of("exact_sgd", R"({"grad_per_sample_weights": [-12, -28]})", mean)).at(0),
      "1/L"));
  CHECK(
      departures(step_of("exact_sgd", R"({"grad_per_sample_weights": [-12, -27]})", mean)).empty());

  const std::string decay = R"({"optimizer": {"weight_decay": 0.5, "weight_decay_mode": "l2"}})";
  const auto with_state = [&](const std::string& values) {
    return step_of("exact_row_wise_adagrad", R"({"state": [{"momentum1": )" + values + "}]}",
                   decay);
  };
  CHECK(contains(departures(with_state("[40, 0, 40]")).at(0), "drops the weight decay"));
  CHECK(departures(with_state("[40, 0, 41]")).empty());
}

TEST_CASE("stochastic rounding may give either neighbour, but must not lean", "[cases]") {
  const auto rounded_up = [](int width, double chance, float up = 1 + 0x1p-10F) {
    const Scratch scratch;
    scratch.write("t.npy", npy_bytes("<f2", "(1, " + std::to_string(width) + ")",
                                     std::vector(width, Half{0x3c00})));
    Random random(0);
    std::vector<float> row(width);
    for (float& value : row) value = random.chance(chance) ? up : 1;
    Json step =
        step_of("exact_sgd", "{}", R"({"tables": ["t.npy"], "indices": [0], "offsets": [0, 1]})");
    step["inputs"]["grad_output"] = std::vector(width, -0x1p-11);
    step["outputs"]["tables"] = Json::array({row});
    return check({.cases = {scratch.write("case.json", step.dump())}});
  };
  CHECK(rounded_up(4096, 0.25).passed());
  CHECK(contains(rounded_up(4096, 0).checks.at(0).failure, "lean to the nearer neighbour"));
  CHECK(contains(rounded_up(4096, 0.35).checks.at(0).failure, "biased"));
  CHECK(rounded_up(4096, 0.125, 1 + 0x1p-9F).checks.at(0).values_wrong > 0);
  const CheckResult few = rounded_up(8, 0);
  CHECK(few.passed());
  CHECK(contains(few.warnings.back(), "too few rounded values"));
}

TEST_CASE("outputs that cannot be right are errors that name their kernel", "[cases]") {
  CHECK_ERROR(checked(step_of("exact_sgd", R"({"mine": {"state": [{"momentum1": [1]}]}})")),
              "outputs.mine: state[0].momentum1: is not an output");
  CHECK_ERROR(checked(step_of("exact_sgd", R"({"mine": {}})")), "outputs.mine: holds no array");
  CHECK_ERROR(checked(step_of("exact_sgd", R"({"simd": {"tables": [[1]]}})")), "name of a backend");
  CHECK_ERROR(checked(step_of("exact_sgd", R"({"a": {"tables": [[1]]}, "tables": []})")),
              "beside named kernels");
  CHECK_ERROR(checked(step_of("exact_sgd", R"({"tables": [[[1, 2, 3], [4, 5, 6]]]})")),
              "rows of width 3");
}

}  // namespace
}  // namespace embsim::test
