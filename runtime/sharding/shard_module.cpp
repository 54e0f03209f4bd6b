#include "runtime/sharding/shard_module.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/portable/random.h"
#include "embsim/managed_collision.h"
#include "runtime/tables/checkpoint/reader.h"
#include "runtime/tables/tbe/dense_tables.h"
#include "runtime/tables/tbe/embedding_options.h"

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

/// A shard only sums, and its features are segments that have no keys.
TableSpec summing(TableSpec spec) {
  spec.pooling = Pooling::sum;
  spec.features.clear();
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

ShardModule dense_shards(Stream& stream, const ShardLayout& layout, const Group& group) {
  EmbeddingOptions options{
      {}, group.shard_of_segment, layout.options.optimizer, cache_of(layout, group)};
  std::vector<TableSlice> slices;
  for (const Shard& shard : group.shards) {
    options.tables.push_back(summing(spec_of(layout, shard)));
    slices.push_back({shard.table, {shard.first_row, shard.rows}, shard.first_column});
  }
  auto tables =
      std::make_unique<DenseTables>(stream, with_defaults(options, {Module::dense}), slices);
  DenseTables& dense = *tables;
  auto owner = std::make_unique<TableBatchedEmbedding>(std::move(tables));
  EmbeddingModule& module = *owner;

  const auto saved = [&](int shard) {
    return checkpoint::SavedTable(spec_of(layout, group.shards[shard]),
                                  layout.options.optimizer.type, module.step());
  };
  const auto save = [&dense, saved](Stream& on, int shard, const ShardModule::Sink& sink) {
    if (!dense.is_flushed()) dense.flush(on);
    sink(saved(shard),
         [&](checkpoint::TableWriter& writer) { writer.append_rows(on, dense.trained[shard]); });
  };
  const auto load = [&, saved](Stream& on, const Checkpoint& checkpoint) {
    std::vector<Checkpoint> views;
    std::vector<const checkpoint::TableReader*> readers;
    for (int s = 0; s < std::ssize(group.shards); ++s) {
      views.push_back(columns_of(checkpoint, layout, group.shards[s]));
      readers.push_back(views.back().file().matching({saved(s)}).front());
    }
    module.release_all();
    dense.load(on, readers);
    module.set_step(readers.front()->table().step);
  };
  return {std::move(owner), save, load};
}

/// A key-value or managed-collision module holds one shard, and saves and loads it itself.
template <class Embedding>
ShardModule single_shard(const ShardLayout& layout, const Shard& shard,
                         std::unique_ptr<Embedding> owner) {
  Embedding& module = *owner;
  const auto save = [&](Stream& stream, int /*shard*/, const ShardModule::Sink& sink) {
    CheckpointWriter writer(std::make_unique<CheckpointSink>(sink));
    module.save(stream, writer);
  };
  const auto load = [&](Stream& stream, const Checkpoint& checkpoint) {
    module.load(stream, columns_of(checkpoint, layout, shard));
  };
  return {std::move(owner), save, load};
}

KeyValueOptions key_value_options(const ShardLayout& layout, const Group& group) {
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

ManagedCollisionOptions collision_options(const ShardLayout& layout, const Group& group) {
  const Shard& shard = group.shards.front();
  return {{.tables = {summing(spec_of(layout, shard))},
           .feature_table_map = group.shard_of_segment,
           .optimizer = optimizer_for(layout, shard),
           .cache = cache_of(layout, group),
           .part = rows_part(layout, shard)},
          {layout.options.tables[shard.table].collision}};
}

}  // namespace

ShardModule make_shard_module(Stream& stream, const ShardLayout& layout, const Group& group) {
  const Shard& shard = group.shards.front();
  const TableSpec& spec = layout.plan.tables[shard.table].spec;
  if (spec.module == Module::dense) return dense_shards(stream, layout, group);
  if (spec.module != Module::kv)
    return single_shard(
        layout, shard,
        std::make_unique<ManagedCollisionEmbedding>(stream, collision_options(layout, group)));
  try {
    return single_shard(
        layout, shard,
        std::make_unique<KeyValueEmbedding>(stream, key_value_options(layout, group)));
  } catch (const Error& error) {
    throw error.within("table " + in_quotes(spec.name));
  }
}

}  // namespace embsim
