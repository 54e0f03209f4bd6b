#include "check/ops/backward.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "check/any_input.h"
#include "core/names.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using enum OptimizerType;
using Floats = std::vector<float>;

HostArray filled(DType dtype, std::vector<std::int64_t> shape, const Floats& values) {
  HostArray array(dtype, std::move(shape));
  for (std::int64_t i = 0; i < array.size(); ++i) array.set_number(i, values[i % values.size()]);
  return array;
}

Floats floats_of(const HostArray& array) {
  Floats values;
  for (std::int64_t i = 0; i < array.size(); ++i) values.push_back(array.number(i));
  return values;
}

BackwardInputs step_on(HostArray table, const JaggedBatch& batch, const Floats& grad,
                       const Optimizer& optimizer) {
  BackwardInputs inputs{.lookup = {.batch = {batch, DType::int64, DType::int64}},
                        .optimizer = optimizer};
  inputs.lookup.tables->add("t", std::move(table));
  inputs.grad_output = filled(DType::fp32, {inputs.lookup.output_size()}, grad);
  return inputs;
}

TEST_CASE("each optimizer takes the step that its formula gives by hand", "[backward]") {
  // The row is [3, 4], of norm 5. Its gradient is [6, -8], of norm 10 and mean square 50.
  const float rms = std::sqrt(50.0F);
  const auto [optimizer, expected] = GENERATE_COPY(table<Optimizer, Floats>({
      {{.type = exact_sgd}, {0, 8}},
      {{.type = exact_sgd, .max_gradient = 7}, {0, 7.5}},
      {{.type = exact_adagrad}, {2.5, 4.5}},
      {{.type = exact_row_wise_adagrad}, {3 - 3 / rms, 4 + 4 / rms}},
      {{.type = exact_row_wise_adagrad,
        .weight_decay = 2,
        .weight_decay_mode = WeightDecayMode::l2},
       {3 - 6 / std::sqrt(72.0F), 4}},
      {{.type = exact_row_wise_adagrad,
        .weight_decay = 2,
        .weight_decay_mode = WeightDecayMode::decouple,
        .max_norm = 0.5},
       {-0.3, 0.4}},
      {{.type = adam, .weight_decay = 1}, {1, 2.5}},
      {{.type = partial_row_wise_adam}, {3 - 3 / rms, 4 + 4 / rms}},
      {{.type = lamb}, {3 - 2.5F / std::sqrt(2.0F), 4 + 2.5F / std::sqrt(2.0F)}},
      {{.type = partial_row_wise_lamb}, {1.5, 6}},
      {{.type = lars_sgd, .eta = 1, .weight_decay = 2}, {1.5, 4}},
  }));
  auto inputs = step_on(filled(DType::fp32, {1, 2}, {3, 4}), {BatchShape::fixed(1, 1), {0}, {0, 1}},
                        {6, -8}, optimizer);
  inputs.optimizer.learning_rate = 0.5;
  const Floats row =
      floats_of(BackwardProblem(inputs).run(*stream_on(EACH_BACKEND()))["tables[0]"]);
  INFO(name_of(optimizer.type));
  CHECK(std::hypot(row[0] - expected[0], row[1] - expected[1]) < 1e-5);
}

TEST_CASE("a per-sample weight's gradient is the true derivative, at the old row", "[backward]") {
  auto inputs = step_on(filled(DType::fp32, {2, 2}, {1, 2, 3, 4}),
                        {BatchShape::fixed(1, 1), {1, kPruned, 0, 1}, {0, 4}, {5, 6, 7, 8}},
                        {4, 40}, {.learning_rate = 1});
  inputs.lookup.pooling = Pooling::mean;
  Outputs outputs = BackwardProblem(inputs).run(*stream_on(EACH_BACKEND()));
  CHECK(floats_of(outputs["grad_per_sample_weights"]) == Floats{43, 0, 21, 43});
  CHECK(floats_of(outputs["tables[0]"]) == Floats{-6, -68, -10, -126});
}

TEST_CASE("a zero gradient leaves LAMB and LARS rows as they are", "[backward]") {
  const auto inputs =
      step_on(filled(DType::fp32, {1, 2}, {3, 4}), {BatchShape::fixed(1, 1), {0}, {0, 1}}, {0},
              {.type = GENERATE(lamb, partial_row_wise_lamb, lars_sgd)});
  CHECK(floats_of(BackwardProblem(inputs).run(*stream_on(EACH_BACKEND()))["tables[0]"]) ==
        Floats{3, 4});
}

TEST_CASE("stochastic rounding is unbiased, and keyed by seed, step, row and column",
          "[backward]") {
  // Each update is a quarter of the spacing, also among fp16's subnormals.
  const auto [dtype, start, spacing] =
      GENERATE(table<DType, float, float>({{DType::fp16, 1, 0x1p-10F},
                                           {DType::fp16, -0x1p-20F, -0x1p-24F},
                                           {DType::bf16, 1, 0x1p-7F}}));
  const auto stream = stream_on(EACH_BACKEND());
  auto inputs =
      step_on(filled(dtype, {2, 4096}, {start}), {BatchShape::fixed(1, 1), {0, 1}, {0, 2}},
              {-spacing / 4}, {.learning_rate = 1});
  const auto run = [&] { return floats_of(BackwardProblem(inputs).run(*stream)["tables[0]"]); };

  const Floats rows = run();
  const auto up = std::count(rows.begin(), rows.end(), start + spacing);
  CHECK(up + std::count(rows.begin(), rows.end(), start) == 8192);
  CHECK(std::abs(up - 2048) < 156);  // Four standard deviations.
  CHECK_FALSE(std::equal(rows.begin(), rows.begin() + 4096, rows.begin() + 4096));
  CHECK((run() == rows));
  inputs.step = 2;
  const Floats later = run();
  CHECK((later != rows));
  inputs.optimizer.seed = 1;
  CHECK((run() != later));
  inputs.optimizer.stochastic_rounding = false;
  CHECK((run() == Floats(8192, start)));
}

TEST_CASE("popular rows get the same bits on any threads and under any schedule", "[backward]") {
  Random random(1);
  ForwardInputs lookup{.feature_table_map = {0, 0}};
  lookup.tables->add_random("t", 300, 20, DType::fp32, random);
  JaggedBatch batch{BatchShape::fixed(2, 500)};
  for (int bag = 0; bag < 1000; ++bag) {
    for (int i = 0; i < 8; ++i) batch.indices.push_back(random.chance(0.6) ? 7 : random.below(300));
    batch.offsets.push_back(std::ssize(batch.indices));
  }
  lookup.batch = TypedBatch(batch, DType::int32, DType::int32);
  const BackwardProblem problem(random_step(lookup, {.type = lamb}, random));

  const std::string backend = EACH_BACKEND();
  Outputs one = problem.run(*stream_on(backend, {.threads = 1, .seed = 1}));
  Outputs other = problem.run(*stream_on(backend, {.threads = 5, .seed = 2}));
  CHECK(problem.judge(one).failure.empty());
  CHECK((floats_of(one["tables[0]"]) == floats_of(other["tables[0]"])));
}

/// One feature whose bags of five hold row r of its table `counts[r]` times, in a shuffled order.
JaggedBatch shuffled_runs(const std::vector<int>& counts, Random& random) {
  std::vector<Row> rows;
  for (Row row = 0; row < std::ssize(counts); ++row) rows.insert(rows.end(), counts[row], row);
  const std::int64_t lookups = std::ssize(rows);
  for (std::int64_t i = 1; i < lookups; ++i) std::swap(rows[i], rows[random.below(i + 1)]);
  JaggedBatch batch{BatchShape::fixed(1, ceil_div<std::int64_t>(lookups, 5)), rows};
  while (batch.offsets.back() < lookups) {
    batch.offsets.push_back(std::min(lookups, batch.offsets.back() + 5));
  }
  return batch;
}

TEST_CASE("every lookup of a row counts once, however many there are", "[backward]") {
  // The counts lie around the lengths at which a GPU sums in tiles, and tiles in a tree.
  const auto [dim, dtype, counts] = GENERATE(table<int, DType, std::vector<int>>({
      {3, DType::fp32, {1, 31, 32, 33, 2, 255, 256, 287, 288, 543, 544, 8192 + 32, 5, 8192 + 288}},
      {260, DType::fp32, {1, 31, 32, 3, 287, 600}},
      {8, DType::fp16, {40, 300}},
      {8, DType::bf16, {40, 300}},
  }));
  Random random(3);
  const JaggedBatch batch = shuffled_runs(counts, random);
  // Sums of small integers are exact in any order.
  const Floats grad{1, -2, 3, 5, -7, 11, 13};
  auto inputs = step_on(filled(DType::fp32, {std::ssize(counts), dim}, {0}), batch, grad,
                        {.learning_rate = 1});
  inputs.grad_output = filled(dtype, {inputs.grad_output.size()}, grad);
  const BackwardProblem problem(inputs);
  CHECK((floats_of(problem.run(*stream_on(EACH_BACKEND()))["tables[0]"]) ==
         floats_of(problem.run(*stream_on("plain"))["tables[0]"])));
}

TEST_CASE("a table's update does not depend on the widths of the other tables", "[backward]") {
  const auto stream = stream_on(EACH_BACKEND());
  const int dim = GENERATE(22, 150);
  const auto update_beside = [&](int other_dim) {
    Random random(4);
    JaggedBatch batch = shuffled_runs({1, 1, 2, 7, 40}, random);
    const std::int64_t bags = batch.shape.bags();
    batch.shape = BatchShape::variable({{bags}, {1}});
    batch.indices.push_back(0);
    batch.offsets.push_back(std::ssize(batch.indices));
    BackwardInputs inputs{.lookup = {.batch = {batch, DType::int64, DType::int64}},
                          .optimizer = {.type = partial_row_wise_lamb}};
    inputs.lookup.tables->add_random("t", 5, dim, DType::fp32, random);
    inputs.lookup.tables->add("other", filled(DType::fp32, {1, other_dim}, {1}));
    inputs.grad_output = filled(DType::fp32, {inputs.lookup.output_size()}, any_floats(random, 97));
    return floats_of(BackwardProblem(inputs).run(*stream)["tables[0]"]);
  };
  CHECK((update_beside(1) == update_beside(1100)));
}

TEST_CASE("backward tells apart rows that differ only past 32 bits", "[backward]") {
  const auto stream = stream_on(GENERATE("plain", "simd", "emulated"));
  constexpr Row kFar = Row{1} << 32;

  // Address space alone: only the two rows are ever touched.
  const std::size_t bytes = (kFar + 1) * sizeof(float);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  const View<float> weights(static_cast<float*>(memory), kFar + 1, stream->backend().memory());
  const std::vector<TrainedTable> tables{{weights, 1}};
  const JaggedBatch batch{BatchShape::fixed(1, 1), {kFar, 0, kFar}, {0, 3}};
  const auto grad = upload<float>(*stream, {1});
  StagedBatch staged(stream->backend());
  tbe_backward(*stream, {.tables = tables,
                         .batch = staged.stage(*stream, batch.view()),
                         .grad_output = grad.view(),
                         .optimizer = {.learning_rate = 1}});
  stream->synchronize();
  CHECK(Floats{weights.data()[0], weights.data()[kFar]} == Floats{-1, -2});
  munmap(memory, bytes);
}

TEST_CASE("the check of a step sees a small error in any array, and a row that should rest",
          "[backward]") {
  Random random(2);
  auto inputs = step_on(filled(DType::fp32, {3, 4}, {0.5, -1, 0.25}),
                        {BatchShape::fixed(1, 2), {0, 2, 0}, {0, 2, 3}, {1, 2, 3}}, {1}, {});
  const auto type = static_cast<OptimizerType>(GENERATE(range(0, 8)));
  const BackwardProblem problem(
      random_step(inputs.lookup, {.type = type, .learning_rate = 0.1F}, random));
  const Outputs right = problem.run(*stream_on("simd"));
  REQUIRE(problem.judge(right).passed());
  for (const auto& [name, array] : right) {
    for (std::int64_t i = 0; i < array.size(); ++i) {
      Outputs wrong = right;
      wrong[name].set_number(i, array.number(i) + 1e-3F);
      INFO(name_of(type) << ", " << name << ", element " << i);
      CHECK_FALSE(problem.judge(wrong).passed());
    }
  }
}

TEST_CASE("a bad id or setting is refused, and changes no row", "[backward]") {
  const auto stream = stream_on(EACH_BACKEND());
  const auto weights = upload<float>(*stream, {1, 2});
  const auto grad = upload<float>(*stream, {1});
  const std::vector<TrainedTable> tables{{weights.view(), 1}};
  StagedBatch staged(stream->backend());
  const auto step = [&](Row second, const Optimizer& optimizer) {
    const JaggedBatch batch{BatchShape::fixed(1, 1), {0, second}, {0, 2}};
    tbe_backward(*stream, {.tables = tables,
                           .batch = staged.stage(*stream, batch.view()),
                           .grad_output = grad.view(),
                           .optimizer = optimizer});
    stream->synchronize();
  };
  CHECK_ERROR(step(2, {}), "indices[1]");
  CHECK_ERROR(step(1, {.type = adam}), "tables[0]: momentum1: has 0 elements, not 2");
  CHECK_ERROR(step(1, {.weight_decay = 1}), "weight_decay: has no effect on exact_sgd");
  CHECK_ERROR(step(1, {.max_norm = 1}), "max_norm: has no effect");
  CHECK_ERROR(step(1, {.learning_rate = NAN}), "learning_rate");
  CHECK(weights.to_host(*stream) == Floats{1, 2});
}

}  // namespace
}  // namespace embsim::test
