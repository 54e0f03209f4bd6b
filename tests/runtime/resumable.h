#pragma once

#include "core/portable/random.h"
#include "embsim/key_value.h"

namespace embsim::test {

/// A training run that depends on nothing but its step, so that it can be stopped anywhere.
struct ResumableRun {
  KeyValueOptions options() const {
    return {.tables = {{.name = "t", .dim = dim, .module = Module::kv}},
            .optimizer = {.type = OptimizerType::exact_row_wise_adagrad},
            .store = Store::dram,
            .cache_sets = 16};
  }

  /// Half of its keys sweep through all there are.
  JaggedBatch batch_at(std::int64_t step) const {
    constexpr std::int64_t kBags = 512;
    Random random(step);
    JaggedBatch batch{BatchShape::fixed(1, kBags)};
    for (std::int64_t bag = 0; bag < kBags; ++bag) {
      for (const std::int64_t number : {(step * kBags + bag) % keys, random.below(keys)})
        batch.indices.push_back(static_cast<RawId>(fmix64(number)));
      batch.offsets.push_back(std::ssize(batch.indices));
    }
    return batch;
  }

  void train_until(Stream& stream, KeyValueEmbedding& module, std::int64_t end) const {
    while (module.step() < end) {
      const JaggedBatch batch = batch_at(module.step());
      std::vector<float> output(module.output_size(batch.view()));
      module.forward(stream, batch.view(), output);
      module.prefetch(stream, batch_at(module.step()).view());
      module.backward(stream, output);
    }
  }

  std::int64_t keys;
  int dim;
};

}  // namespace embsim::test
