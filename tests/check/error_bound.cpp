#include "check/error_bound.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "check/ops/lookup.h"
#include "core/portable/half.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Floats = std::vector<float>;

/// One seeded bag, with each column's terms as an fp32 kernel has them.
struct SweptBag {
  static constexpr int kDim = 16;

  SweptBag(int length, Random& random)
      : scale(random.pick({1e-3F, 1.0F, 50.0F})), middle(random.pick({0.0F, 1.0F})) {
    const bool weighted = random.chance(0.5);
    HostArray table(random.pick({DType::fp32, DType::fp16}), {length, kDim});
    JaggedBatch batch{BatchShape::fixed(1, 1), all_parts(length), {0, length}};
    for (std::int64_t row = 0; row < length; ++row) {
      const float weight = weighted ? 1 + random.signed_unit() / 2 : 1;
      if (weighted) batch.per_sample_weights.push_back(weight);
      for (int c = 0; c < kDim; ++c) {
        table.set_number(row * kDim + c, any_element(random));
        columns[c].push_back(weight * table.number(row * kDim + c));
      }
    }
    inputs.tables->add("t", table);
    inputs.batch = {batch, DType::int64, DType::int64};
    inputs.pooling = random.pick({Pooling::sum, Pooling::mean});
  }

  float any_element(Random& random) const { return scale * (middle + random.signed_unit()); }

  bool accepts(const std::function<float(Floats)>& add_up, DType output_type = DType::fp32) const {
    const auto length = static_cast<float>(inputs.batch.indices.size());
    HostArray output(output_type, {kDim});
    for (int c = 0; c < kDim; ++c) {
      output.set_number(c, add_up(columns[c]) * (inputs.pooling == Pooling::mean ? 1 / length : 1));
    }
    return forward_problem(inputs)->judge({{"output", output}}).passed();
  }

  float scale;
  float middle;  ///< With 1, no terms cancel, and rounding errors are at their largest.
  ForwardInputs inputs;
  std::array<Floats, kDim> columns;
};

float in_order(const Floats& terms) { return std::accumulate(terms.begin(), terms.end(), 0.0F); }

/// Each lane takes every `lanes`-th term, and a tree joins them, as in a vector or a warp.
float in_lanes(const Floats& terms, std::size_t lanes) {
  Floats sums(lanes);
  for (std::size_t i = 0; i < terms.size(); ++i) sums[i % lanes] += terms[i];
  for (std::size_t half = lanes / 2; half > 0; half /= 2) {
    for (std::size_t lane = 0; lane < half; ++lane) sums[lane] += sums[lane + half];
  }
  return sums[0];
}

TEST_CASE("the bound raises no false alarm, in any order and in bags of up to 10,000", "[check]") {
  const int length = GENERATE(1, 2, 3, 8, 33, 100, 1000, 10'000);
  Random random(length);
  const auto sorted_by = [](auto before) {
    return [=](Floats terms) {
      std::sort(terms.begin(), terms.end(), before);
      return in_order(terms);
    };
  };
  const auto shuffled = [&](Floats terms) {
    for (auto i = std::ssize(terms); i > 1; --i) std::swap(terms[i - 1], terms[random.below(i)]);
    return in_order(terms);
  };
  const std::vector<std::function<float(Floats)>> orders{
      in_order,
      shuffled,
      sorted_by(std::less()),
      sorted_by(std::greater()),
      [](const Floats& terms) { return in_lanes(terms, 4); },
      [](const Floats& terms) { return in_lanes(terms, 32); },
      [](const Floats& terms) { return in_lanes(terms, std::bit_ceil(terms.size())); }};
  for (int trial = 0; trial < (length < 1000 ? 60 : 6); ++trial) {
    const SweptBag bag(length, random);
    for (const auto& order : orders) {
      REQUIRE(bag.accepts(order));
      REQUIRE(bag.accepts(order, random.pick({DType::fp16, DType::bf16})));
    }
  }
}

TEST_CASE("and it catches every planted fault, in fp32 bags of 8 to 1,000", "[check]") {
  const int length = GENERATE(8, 9, 20, 64, 100, 333, 1000);
  Random random(length);
  for (int trial = 0; trial < 60; ++trial) {
    const SweptBag bag(length, random);
    const std::int64_t victim = random.below(length);
    int column = 0;
    const auto one_element = [&](float value) {
      return [&, value](const Floats& terms) {
        return column++ % SweptBag::kDim == 5 ? value : in_order(terms);
      };
    };
    const std::map<std::string, std::function<float(Floats)>> faults{
        {"a dropped id", [&](Floats terms) { return terms[victim] = 0, in_order(terms); }},
        {"a wrong row",
         [&](Floats terms) { return terms[victim] = bag.any_element(random), in_order(terms); }},
        {"fp16 accumulation",
         [](const Floats& terms) {
           return std::accumulate(terms.begin(), terms.end(), 0.0F, [](float sum, float term) {
             return rounded_to(DType::fp16, sum + term);
           });
         }},
        {"an output left at zero", [](const Floats& /*terms*/) { return 0.0F; }},
        {"NaN", one_element(NAN)}};
    for (const auto& [name, fault] : faults) {
      INFO(name << " in a bag of " << length << ", trial " << trial);
      REQUIRE_FALSE(bag.accepts(fault));
    }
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
  const auto problem = forward_problem(inputs);

  Outputs outputs = problem->run(*stream_on("simd"));
  CHECK(problem->judge(outputs).passed());
  outputs["output"].set_number(1 * 8 + 3 + 4, NAN);
  CHECK(contains(problem->judge(outputs).failure,
                 "table items (feature 1), bag 1, column 4: got nan"));
  outputs["output"].set_number(1, 5);
  const Verdict verdict = problem->judge(outputs);
  CHECK(contains(verdict.failure, "table users (feature 0), bag 0, column 1: got 5"));
  CHECK(contains(verdict.failure, "times its bound"));
  CHECK(verdict.values_wrong == 2);
  CHECK(verdict.first_wrong.value_or(WrongValue()).position == 1);
  CHECK(verdict.worst_wrong.value_or(WrongValue()).position == 15);
}

TEST_CASE("an output that is never written fails", "[check]") {
  const auto stream = stream_on(EACH_BACKEND());
  const auto unwritten = [&](DType dtype) {
    CallArrays arrays(*stream);
    arrays.output("output", dtype, 1);
    return arrays.take_outputs()["output"];
  };
  for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16})
    CHECK(std::isnan(unwritten(dtype).number(0)));
  CHECK(unwritten(DType::int32).integer(0) < kNotCached);
}

}  // namespace
}  // namespace embsim::test
