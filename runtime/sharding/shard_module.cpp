#include "runtime/sharding/shard_module.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/portable/random.h"
#include "embsim/managed_collision.h"
#include "runtime/tables/checkpoint/reader.h"
#include "runtime/tables/tbe/embedding_options.h"
#include "runtime/tables/tbe/embedding_state.h"

namespace embsim {
namespace {

using Group = ShardLayout::Group;

/// As the whole table is saved, but for its width.
TableSpec spec_of(const ShardLayout& layout, const Shard& shard) {
  TableSpec spec = layout.plan.tables[shard.table].spec;
  spec.dim = shard.dim;
  if (spec.module == Module::kv)
    spec.rows = layout.options.tables[shard.table].collision.input_hash_size.value_or(0);
  return spec;
}

TableSpec summing(TableSpec spec) {
  spec.pooling = Pooling::sum;
  return spec;
}

Part rows_part(const ShardLayout& layout, const Shard& shard) {
  return layout.plan.tables[shard.table].sharding == Sharding::row_wise ? shard.part : Part();
}

/// A module of one table knows it as table 0, so the seed stands for its number.
Optimizer optimizer_for(const ShardLayout& layout, const Shard& shard) {
  Optimizer optimizer = layout.options.optimizer;
  optimizer.seed = Random(optimizer.seed, shard.table).next();
  return optimizer;
}

CacheOptions cache_of(const ShardLayout& layout, const Group& group) {
  return {.load_factor = group.load_factor > 0 ? group.load_factor : 1,
          .prefetch_pipeline = layout.plan.prefetch_pipeline};
}

Checkpoint columns_of(const Checkpoint& checkpoint, const ShardLayout& layout, const Shard& shard) {
  const TableSpec& spec = layout.plan.tables[shard.table].spec;
  const int width = checkpoint.file().table(spec.name).table().spec.dim;
  if (width != spec.dim) {
    throw Error(fmt::format("{}: table {}", checkpoint.file().name(), in_quotes(spec.name)),
                fmt::format("its width is {}, but the module's is {}", width, spec.dim),
                "only the sharding and the placement may change");
  }
  return Checkpoint(std::make_unique<Checkpoint::File>(checkpoint.file(), spec.name,
                                                       shard.first_column, shard.dim));
}

/// Passes what a module saves on to a sink.
class CheckpointSink final : public CheckpointWriter::File {
 public:
  explicit CheckpointSink(const ShardModule::Sink& sink) : sink_(sink) {}

  using File::save;
  void save(const checkpoint::SavedTable& table, const Part& /*part*/,
            const checkpoint::WriteTable& write) override {
    sink_(table, write);
  }

 private:
  const ShardModule::Sink& sink_;
};

/// What the modules of one shard have in common.
template <class Embedding>
class SingleShard : public ShardModule {
 public:
  SingleShard(const ShardLayout& layout, const Shard& shard, Embedding embedding)
      : layout_(layout), shard_(shard), module_(std::move(embedding)) {}

  void prefetch(Stream& stream, const JaggedView& batch) override {
    module_.prefetch(stream, batch);
  }

  void save(Stream& stream, int /*shard*/, const Sink& sink) override {
    CheckpointWriter writer(std::make_unique<CheckpointSink>(sink));
    module_.save(stream, writer);
  }

  void load(Stream& stream, const Checkpoint& checkpoint) override {
    module_.load(stream, columns_of(checkpoint, layout_, shard_));
  }

 protected:
  const ShardLayout& layout_;
  Shard shard_;
  Embedding module_;
};

}  // namespace

class DenseShards final : public ShardModule {
 public:
  DenseShards(Stream& stream, const ShardLayout& layout, const Group& group)
      : layout_(layout), shards_(group.shards), module_(state_of(stream, layout, group)) {}

  void prefetch(Stream& stream, const JaggedView& batch) override {
    module_.prefetch(stream, batch);
  }

  void look_up(Stream& stream, const JaggedView& batch, View<float> output, bool ahead) override {
    ahead ? module_.forward_ahead(stream, batch, output) : module_.forward(stream, batch, output);
  }

  void update(Stream& stream, const JaggedView& /*batch*/, View<const float> gradient) override {
    module_.backward(stream, gradient);
  }

  void save(Stream& stream, int shard, const Sink& sink) override {
    if (!module_.state_->flushed) module_.flush(stream);
    sink(saved(shard), [&](checkpoint::TableWriter& writer) {
      writer.append_rows(stream, module_.state_->trained[shard]);
    });
  }

  void load(Stream& stream, const Checkpoint& checkpoint) override {
    std::vector<Checkpoint> views;
    std::vector<const checkpoint::TableReader*> readers;
    for (int s = 0; s < std::ssize(shards_); ++s)
      readers.push_back(views.emplace_back(columns_of(checkpoint, layout_, shards_[s]))
                            .file()
                            .matching({saved(s)})
                            .front());
    module_.release_all();
    module_.state_->load(stream, readers);
  }

 private:
  static std::unique_ptr<TableBatchedEmbedding::State> state_of(Stream& stream,
                                                                const ShardLayout& layout,
                                                                const Group& group) {
    EmbeddingOptions options{
        {}, group.shard_of_segment, layout.options.optimizer, cache_of(layout, group)};
    std::vector<TableSlice> slices;
    for (const Shard& shard : group.shards) {
      options.tables.push_back(summing(spec_of(layout, shard)));
      slices.push_back({shard.table, {shard.first_row, shard.rows}, shard.first_column});
    }
    return std::make_unique<TableBatchedEmbedding::State>(
        stream, with_defaults(options, {Module::dense}), slices);
  }

  checkpoint::SavedTable saved(int shard) const {
    return {spec_of(layout_, shards_[shard]), layout_.options.optimizer.type, module_.step()};
  }

  const ShardLayout& layout_;
  std::vector<Shard> shards_;
  TableBatchedEmbedding module_;
};

class KeyValueShard final : public SingleShard<KeyValueEmbedding> {
 public:
  KeyValueShard(Stream& stream, const ShardLayout& layout, const Group& group)
      : SingleShard(layout, group.shards.front(), {stream, options_of(layout, group)}) {}

  void look_up(Stream& stream, const JaggedView& batch, View<float> output, bool ahead) override {
    ahead ? module_.forward_ahead(stream, batch, output) : module_.forward(stream, batch, output);
  }

  void update(Stream& stream, const JaggedView& batch, View<const float> gradient) override {
    module_.reopen(stream, batch);
    module_.backward(stream, gradient);
  }

 private:
  static KeyValueOptions options_of(const ShardLayout& layout, const Group& group) {
    constexpr std::int64_t kMostCachedRows = 1 << 24;
    const Shard& shard = group.shards.front();
    const TableOptions& table = layout.options.tables[shard.table];
    const TableSpec spec = summing(spec_of(layout, shard));
    const Store store = spec.placement == Placement::device ? Store::resident : table.store;
    if (store == Store::rocksdb && layout.options.folder.empty())
      throw Error("folder", "is not given", "RocksDB needs one");
    return {
        .tables = {spec},
        .feature_table_map = group.shard_of_segment,
        .optimizer = optimizer_for(layout, shard),
        .store = store,
        .cache_sets = group.load_factor > 0
                          ? cache_sets_for(std::min(shard.rows, kMostCachedRows), group.load_factor)
                          : 1,
        .folder = store == Store::rocksdb
                      ? layout.options.folder /
                            fmt::format("table-{}-shard-{}", shard.table, shard.part.index)
                      : "",
        .buckets = table.collision.buckets,
        .part = rows_part(layout, shard),
        .first_column = shard.first_column,
        .eviction = table.eviction};
  }
};

class CollisionShard final : public SingleShard<ManagedCollisionEmbedding> {
 public:
  CollisionShard(Stream& stream, const ShardLayout& layout, const Group& group)
      : SingleShard(layout, group.shards.front(), {stream, options_of(layout, group)}) {}

  void look_up(Stream& stream, const JaggedView& batch, View<float> output, bool ahead) override {
    module_.look_up(stream, batch, output, ahead);
  }
  void update(Stream& stream, const JaggedView& /*batch*/, View<const float> gradient) override {
    module_.backward(stream, gradient);
  }

 private:
  static ManagedCollisionOptions options_of(const ShardLayout& layout, const Group& group) {
    const Shard& shard = group.shards.front();
    return {{.tables = {summing(spec_of(layout, shard))},
             .feature_table_map = group.shard_of_segment,
             .optimizer = optimizer_for(layout, shard),
             .cache = cache_of(layout, group),
             .part = rows_part(layout, shard)},
            {layout.options.tables[shard.table].collision}};
  }
};

std::unique_ptr<ShardModule> make_shard_module(Stream& stream, const ShardLayout& layout,
                                               const Group& group) {
  const TableSpec& spec = layout.plan.tables[group.shards.front().table].spec;
  if (spec.module == Module::dense) return std::make_unique<DenseShards>(stream, layout, group);
  if (spec.module != Module::kv) return std::make_unique<CollisionShard>(stream, layout, group);
  try {
    return std::make_unique<KeyValueShard>(stream, layout, group);
  } catch (const Error& error) {
    throw error.within("table " + in_quotes(spec.name));
  }
}

}  // namespace embsim
