#include "tests/runtime/sharded.h"

#include "core/base/zipf.h"
#include "core/names.h"
#include "core/portable/buckets.h"

namespace embsim::test {

TableInParts::TableInParts(Stream& stream, Module module, int parts, DType dtype)
    : stream_(stream), module_(module) {
  const bool has_slots = module == Module::mch || module == Module::hash;
  const TableSpec table{.name = std::string(name_of(module)),
                        .rows = has_slots ? 61 : kIds,
                        .dim = 12,
                        .dtype = dtype,
                        .module = module};
  const Optimizer optimizer{
      .type = OptimizerType::partial_row_wise_adam, .learning_rate = 0.05F, .seed = 3};
  for (int index = 0; index < parts; ++index) {
    const EmbeddingOptions embedding{
        .tables = {table}, .optimizer = optimizer, .cache = {.sets = 1}, .part = {index, parts}};
    if (module == Module::dense) {
      parts_.emplace_back(TableBatchedEmbedding(stream, embedding));
    } else if (module == Module::kv) {
      parts_.emplace_back(
          KeyValueEmbedding(stream, {.tables = {table},
                                     .optimizer = optimizer,
                                     .store = parts % 2 == 0 ? Store::resident : Store::dram,
                                     .cache_sets = 1,
                                     .buckets = kBuckets,
                                     .part = embedding.part,
                                     .eviction = {.rule = EvictionRule::age_and_count,
                                                  .ttl = 2,
                                                  .min_count = 3,
                                                  .count_decay = 0.9,
                                                  .every_steps = 3}}));
    } else {
      parts_.emplace_back(ManagedCollisionEmbedding(
          stream, {embedding,
                   {{kBuckets,
                     kIds,
                     {.policy = MchPolicy::distance_lfu, .eviction_interval = 3},
                     {4, HashEviction::lru, 1}}}}));
    }
  }
}

JaggedBatch TableInParts::batch_at(std::int64_t step) {
  Random random(step);
  const ZipfRows popular(kIds, 0.8);
  std::vector<std::vector<RawId>> bags(20);
  for (std::vector<RawId>& bag : bags) {
    for (auto left = random.below(7); left > 0; --left)
      bag.push_back((popular(random) + step / 4) % kIds);
  }
  return bags_of(bags);
}

void TableInParts::train(int steps) {
  for (int p = 0; p < std::ssize(parts_); ++p) {
    std::visit(
        [&](auto& part) {
          for (int left = steps; left > 0; --left) {
            const JaggedBatch batch = own_ids(batch_at(part.step()), p);
            std::vector<float> gradient = look_up(stream_, part, batch);
            for (Random random(part.step()); float& value : gradient) value = random.signed_unit();
            part.backward(stream_, upload(stream_, gradient).view());
          }
        },
        parts_[p]);
  }
}

void TableInParts::save(CheckpointWriter& writer) {
  for (auto& any : parts_) std::visit([&](auto& part) { part.save(stream_, writer); }, any);
}

void TableInParts::save(const std::filesystem::path& path) {
  CheckpointWriter writer(path);
  save(writer);
  writer.finish();
}

void TableInParts::load(const Checkpoint& checkpoint) {
  for (auto& any : parts_) std::visit([&](auto& part) { part.load(stream_, checkpoint); }, any);
}

JaggedBatch TableInParts::own_ids(const JaggedBatch& batch, int part) const {
  const auto parts = static_cast<int>(parts_.size());
  const RowRange block = RowRange::block(kIds, part, parts);
  JaggedBatch own{batch.shape};
  for (std::int64_t bag = 0; bag < batch.shape.bags(); ++bag) {
    for (auto i = batch.offsets[bag]; i < batch.offsets[bag + 1]; ++i) {
      const RawId id = batch.indices[i];
      if (module_ == Module::dense) {
        if (in_range(id - block.first, block.count)) own.indices.push_back(id - block.first);
      } else if (EvenSplit{kBuckets, parts}.part_of(Buckets::over(kIds, kBuckets).of(id)) == part) {
        own.indices.push_back(id);
      }
    }
    own.offsets.push_back(std::ssize(own.indices));
  }
  return own;
}

}  // namespace embsim::test
