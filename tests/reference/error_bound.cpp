#include "reference/check/error_bound.h"

#include <cmath>

#include "core/half.h"
#include "reference/check/forward.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

TEST_CASE("the bound admits fp32 sums in any order, but not a dropped term", "[check]") {
  const int length = GENERATE(2, 8, 100, 1000);
  Random random(length);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<float> terms(length);
    ExactSum exact{0, 0, length};
    for (float& term : terms) {
      term = std::copysign(0.5F, random.signed_unit()) + random.signed_unit() / 4;
      exact.value += term;
      exact.magnitude += std::abs(term);
    }
    if (trial % 2 == 0) std::sort(terms.begin(), terms.end());  // The worst order for rounding.
    float sum = 0;
    for (const float term : terms) sum += term;

    REQUIRE(error_over_bound(sum, exact, DType::fp32) <= 1);
    REQUIRE(error_over_bound(to_float(to_half(sum)), exact, DType::fp16) <= 1);
    REQUIRE(error_over_bound(to_float(to_bfloat16(sum)), exact, DType::bf16) <= 1);
    REQUIRE(error_over_bound(sum - terms[0], exact, DType::fp32) > 1);
  }
}

TEST_CASE("the bound has no blanket tolerance", "[check]") {
  CHECK(error_over_bound(1e-30, {0, 0, 0}, DType::fp16) > 1);
  CHECK(error_over_bound(1.001e-20, {1e-20, 1e-20, 1}, DType::fp32) > 1);
  CHECK(error_over_bound(1 + 0x1p-23, {1, 1, 1, /*copied=*/true}, DType::fp32) > 1);
  // Truncating to bf16, where rounding was due.
  CHECK(error_over_bound(1, {1.006, 1.006, 1}, DType::bf16) > 1);
  CHECK(error_over_bound(1.0078125, {1.006, 1.006, 1}, DType::bf16) <= 1);
}

TEST_CASE("NaN always fails, and infinity unless the output type overflows", "[check]") {
  CHECK(error_over_bound(NAN, {1, 1, 1}, DType::fp32) > 1);
  CHECK(error_over_bound(NAN, {NAN, NAN, 1}, DType::fp32) > 1);
  CHECK(error_over_bound(INFINITY, {7e4, 7e4, 1}, DType::fp32) > 1);
  CHECK(error_over_bound(INFINITY, {7e4, 7e4, 1}, DType::fp16) <= 1);
  CHECK(error_over_bound(-INFINITY, {7e4, 7e4, 1}, DType::fp16) > 1);
}

TEST_CASE("a failure names the first and the worst bad table, bag and column", "[check]") {
  Random random(0);
  ForwardInputs inputs;
  inputs.tables->add_random("users", 4, 3, DType::fp32, random);
  inputs.tables->add_random("items", 4, 5, DType::fp32, random);
  inputs.batch = {{BatchShape::fixed(2, 3), {0, 1, 2, 3, 0, 1}, {0, 1, 2, 3, 4, 5, 6}},
                  DType::int64,
                  DType::int64};
  const ForwardProblem problem(inputs);

  Outputs outputs = problem.run(*stream_on("simd"));
  CHECK(problem.judge(outputs).passed());
  outputs["output"].set_number(1 * 8 + 3 + 4, NAN);
  CHECK(contains(problem.judge(outputs).failure,
                 "table items (feature 1), bag 1, column 4: got nan"));
  outputs["output"].set_number(1, 5);
  const Verdict verdict = problem.judge(outputs);
  CHECK(contains(verdict.failure, "table users (feature 0), bag 0, column 1: got 5"));
  CHECK(contains(verdict.failure, "times its bound"));
  CHECK(verdict.wrong == 2);
  CHECK(verdict.first_wrong.value_or(WrongValue()).position == 1);
  CHECK(verdict.worst_wrong.value_or(WrongValue()).position == 15);
}

TEST_CASE("an output that is never written fails", "[check]") {
  const auto stream = stream_on(EACH_BACKEND());
  for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16}) {
    CHECK(std::isnan(OutputArray(*stream, dtype, 1).to_host(*stream).number(0)));
  }
  CHECK(OutputArray(*stream, DType::int32, 1).to_host(*stream).integer(0) < kNotCached);
}

}  // namespace
}  // namespace embsim::test
