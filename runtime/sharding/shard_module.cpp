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

/// The seed that stands for a table's number, since its place in its module depends on the
/// sharding.
std::uint64_t seed_of(const ShardLayout& layout, const Shard& shard) {
  return Random(layout.options.optimizer.seed, shard.table).next();
}

/// Adds a group's tables of raw ids to its module's options.
template <class Options>
Options with_tables(Options options, const ShardLayout& layout, const Group& group) {
  for (const Shard& shard : group.shards) {
    options.tables.push_back(spec_of(layout, shard));
    options.table_seeds.push_back(seed_of(layout, shard));
  }
  options.feature_table_map = group.shard_of_segment;
  options.optimizer = layout.options.optimizer;
  options.optimizer.seed = options.table_seeds.front();
  options.part = layout.block_of(group.shards.front());
  return options;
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

/// The size of the one cache above a group of key-value shards, to which each brings its own share.
std::int64_t key_cache_sets(const ShardLayout& layout, const Group& group) {
  constexpr std::int64_t kMostCachedRows = 1 << 24;
  std::int64_t sets = 0;
  for (const Shard& shard : group.shards) {
    const double factor = layout.plan.load_factor_of({shard.rank, {shard}});
    sets += factor > 0 ? cache_sets_for(std::min(shard.rows, kMostCachedRows), factor) : 1;
  }
  return sets;
}

KeyValueOptions key_value_options(const ShardLayout& layout, const Group& group) {
  const Shard& shard = group.shards.front();
  const TableOptions& table = layout.options.tables[shard.table];
  const Store store = layout.store_of(shard.table);
  if (uses_ssd(store) && layout.options.folder.empty())
    throw Error("folder", "is not given", "RocksDB needs one");
  KeyValueOptions options{
      .tables = {},
      .store = store,
      .cache_sets = key_cache_sets(layout, group),
      .folder = uses_ssd(store) ? layout.options.folder / fmt::format("table-{}-shard-{}",
                                                                      shard.table, shard.part.index)
                                : "",
      .buckets = table.collision.buckets,
      .first_column = shard.first_column,
      .eviction = table.eviction,
      .admit_chance = table.admit_chance};
  for (const Shard& own : group.shards)
    options.dram_rows += layout.options.tables[own.table].dram_rows;
  return with_tables(std::move(options), layout, group);
}

ManagedCollisionOptions collision_options(const ShardLayout& layout, const Group& group) {
  ManagedCollisionOptions options{
      with_tables(EmbeddingOptions{.tables = {}, .cache = cache_of(layout, group)}, layout, group)};
  for (const Shard& shard : group.shards)
    options.collision.push_back(layout.options.tables[shard.table].collision);
  return options;
}

}  // namespace

std::int64_t ShardLayout::cache_rows_of(const Group& group) const {
  const int first = group.shards.front().table;
  if (plan.tables[first].spec.module == Module::kv)
    return store_of(first) == Store::resident ? 0 : key_cache_sets(*this, group) * kCacheWays;
  std::int64_t rows = 0;
  for (const Shard& shard : group.shards) {
    if (plan.is_cached(shard)) rows += spec_of(*this, shard).rows;
  }
  return rows == 0 ? 0 : cache_sets_for(rows, group.load_factor) * kCacheWays;
}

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
