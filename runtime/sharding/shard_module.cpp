#include <algorithm>

#include "core/base/text.h"
#include "core/portable/random.h"
#include "embsim/managed_collision.h"
#include "runtime/sharding/layout.h"
#include "runtime/tables/tbe/dense_tables.h"
#include "runtime/tables/tbe/embedding_options.h"

namespace embsim {
namespace {

using Group = ShardLayout::Group;

/// A shard's table. A shard only sums, and its features are segments that have no keys.
TableSpec spec_of(const ShardLayout& layout, const Shard& shard) {
  TableSpec spec = layout.plan.tables[shard.table].spec;
  spec.dim = shard.dim;
  spec.pooling = Pooling::sum;
  spec.features.clear();
  if (spec.module == Module::kv)
    spec.rows = layout.options.tables[shard.table].collision.input_hash_size.value_or(0);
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

std::unique_ptr<DenseTables> dense_shards(Stream& stream, const ShardLayout& layout,
                                          const Group& group) {
  EmbeddingOptions options{
      {}, group.shard_of_segment, layout.options.optimizer, cache_of(layout, group)};
  std::vector<TableSlice> slices;
  for (const Shard& shard : group.shards) {
    options.tables.push_back(spec_of(layout, shard));
    slices.push_back({shard.table, {shard.first_row, shard.rows}, shard.first_column});
  }
  return std::make_unique<DenseTables>(stream, with_defaults(options, {Module::dense}), slices);
}

KeyValueOptions key_value_options(const ShardLayout& layout, const Group& group) {
  constexpr std::int64_t kMostCachedRows = 1 << 24;
  const Shard& shard = group.shards.front();
  const TableOptions& table = layout.options.tables[shard.table];
  const TableSpec spec = spec_of(layout, shard);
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
  return {{.tables = {spec_of(layout, shard)},
           .feature_table_map = group.shard_of_segment,
           .optimizer = optimizer_for(layout, shard),
           .cache = cache_of(layout, group),
           .part = rows_part(layout, shard)},
          {layout.options.tables[shard.table].collision}};
}

}  // namespace

std::unique_ptr<LocalEmbedding> ShardLayout::make_module(Stream& stream, const Group& group) const {
  const TableSpec& spec = plan.tables[group.shards.front().table].spec;
  if (spec.module == Module::dense)
    return std::make_unique<LocalEmbedding>(dense_shards(stream, *this, group));
  if (spec.module != Module::kv)
    return std::make_unique<ManagedCollisionEmbedding>(stream, collision_options(*this, group));
  try {
    return std::make_unique<KeyValueEmbedding>(stream, key_value_options(*this, group));
  } catch (const Error& error) {
    throw error.within("table " + in_quotes(spec.name));
  }
}

}  // namespace embsim
