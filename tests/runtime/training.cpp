#include "tests/runtime/training.h"

#include <cmath>

#include "core/base/zipf.h"
#include "core/names.h"

namespace embsim::test {
namespace {

JaggedBatch any_batch(Random& random, const EmbeddingOptions& options, int vbe_ranks,
                      bool weighted) {
  const auto features = static_cast<int>(options.feature_table_map.size());
  JaggedBatch batch{BatchShape::fixed(features, random.between(3, 9))};
  if (vbe_ranks > 0) {
    std::vector sizes(features, std::vector<std::int64_t>(vbe_ranks));
    for (auto& of_feature : sizes) {
      for (std::int64_t& size : of_feature) size = random.below(1 + 12 / vbe_ranks);
    }
    batch.shape = BatchShape::variable(sizes);
  }
  for (int f = 0; f < features; ++f) {
    const ZipfRows popular(options.tables[options.feature_table_map[f]].rows, 0.7);
    for (auto bag = batch.shape.first_bag(f); bag < batch.shape.first_bag(f + 1); ++bag) {
      for (auto left = random.below(9); left > 0; --left) {
        batch.indices.push_back(random.chance(0.03) ? kPruned : popular(random));
        if (weighted) batch.per_sample_weights.push_back(random.signed_unit());
      }
      batch.offsets.push_back(std::ssize(batch.indices));
    }
  }
  return batch;
}

void append(Stream& stream, ConstAnyView values, std::vector<std::byte>& bytes) {
  const std::size_t before = bytes.size();
  bytes.resize(before + values.bytes());
  stream.copy(values, AnyView(bytes.data() + before, values.size(), values.dtype()));
}

}  // namespace

Course any_course(std::uint64_t seed) {
  using enum Placement;
  Random random(seed);
  const Pooling pooling = random.pick({Pooling::sum, Pooling::sum, Pooling::mean, Pooling::none});
  const bool pooled = pooling != Pooling::none;
  const DType dtype = random.pick({DType::fp32, DType::fp32, DType::fp16, DType::bf16});
  const int dim = random.pick({3, 8, 20, 136});

  EmbeddingOptions options{
      .tables = {},
      .feature_table_map = {2, 0, 1, 0},
      .optimizer = {.type = static_cast<OptimizerType>(seed % kNames<OptimizerType>.size()),
                    .learning_rate = 0.05F,
                    .seed = seed},
      .cache = {.sets = random.pick({1, 1, 2, 5})}};
  for (const Placement placement : {cached, random.pick({device, host, cached}), cached}) {
    options.tables.push_back({"t" + std::to_string(options.tables.size()), random.pick({150, 400}),
                              pooled && random.chance(0.5) ? random.pick({1, 4, 33}) : dim, dtype,
                              pooling, placement});
  }

  Course course{options};
  const int vbe_ranks = pooled ? random.pick({0, 0, 1, 3}) : 0;
  const bool weighted = pooled && random.chance(0.5);
  for (int b = 0; b < 8; ++b)
    course.batches.push_back(any_batch(random, options, vbe_ranks, weighted));
  return course;
}

Training train(Stream& stream, const Course& course) {
  TableBatchedEmbedding module(stream, course.options);
  Training training;
  const std::vector<float> results = run_steps(
      stream, module, course, [&] { training.cache_states.push_back(module.cache_state(stream)); });
  append(stream, results, training.results);
  for (const float value : results) training.finite &= std::isfinite(value);
  module.flush(stream);
  for (int t = 0; t < std::ssize(course.options.tables); ++t) {
    const auto [weights, momentum1, momentum2] = module.table(t);
    for (const ConstAnyView array : {weights, ConstAnyView(momentum1), ConstAnyView(momentum2)}) {
      append(stream, array, training.results);
    }
  }
  training.counters = module.cache_counters(stream);
  return training;
}

}  // namespace embsim::test
