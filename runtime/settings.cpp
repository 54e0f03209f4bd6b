// The fields of the embedding modules' options.

#include "runtime/settings.h"

#include "embsim/inference.h"
#include "embsim/managed_collision.h"

namespace embsim {
namespace {

Field table_map_field(std::vector<int>& map) {
  return {"feature_table_map", map,
          "each feature's table; by default the tables' features in turn"};
}

/// Refuses the options of the other kinds of map, which would change nothing.
void read_collision(const Value& given, const TableSpec& table, CollisionOptions& options) {
  refuse_fields(given,
                without(fields_of(options), names_of(collision_fields(options, table.module))),
                fmt::format("table {} is {}", in_quotes(table.name), name_of(table.module)));
  given.read(options);
}

}  // namespace

Fields collision_fields(CollisionOptions& options, Module module) {
  if (module == Module::dense) return {};
  Fields routing = only(fields_of(options), {"buckets", "input_hash_size"});
  if (module == Module::kv) return routing;
  return routing + (module == Module::mch ? fields_of(options.mch) : fields_of(options.hash));
}

Fields format_fields(std::optional<RowFormat>& format) {
  const auto set_bits = [&](const Value& given) {
    constexpr auto kBits = std::to_array<std::string_view>({"2", "4", "8", "16", "32"});
    const int bits = 2 << choose(std::to_string(given.as<int>()), kBits, given.place());
    format = bits == 32 ? std::nullopt : std::optional(RowFormat{bits});
  };
  const auto set_layout = [&](const Value& given) {
    const auto layout = given.as<RowLayout>();
    if (format && format->bits <= 8) {
      format->layout = layout;
    } else if (layout != RowFormat().layout) {
      throw given.error("is for rows of 8 bits or fewer", "leave it out");
    }
  };
  return {Field::through("bits", format ? format->bits : 32, set_bits,
                         "8, 4 or 2; 16 for fp16; or 32 to leave rows as they were saved"),
          Field::through("layout", format ? std::optional(format->layout) : std::nullopt,
                         set_layout, "whether a row's scale and bias come first (tbe) or last")};
}

Fields fields_of(CacheOptions& options) {
  return Fields{{"policy", options.algorithm, "which of FBGEMM's caches it is"},
                {"load_factor", options.load_factor, "its size, as a share of the cached rows"},
                {"sets", options.sets, "its size in sets, in place of a load factor"},
                {"precision", options.precision, "its lines' type; by default the tables' own"},
                {"prefetch_pipeline", options.prefetch_pipeline,
                 "for LRU: lock lines, so that a prefetch can run ahead"}} +
         fields_of(options.multipass);
}

Fields fields_of(EmbeddingOptions& options) {
  const auto set_cache = [&](const Value& given) {
    given.read(options.cache);
    if (options.cache.sets != 0)
      refuse_fields(given, only(fields_of(options.cache), {"load_factor"}), "sets gives the size");
  };
  return {Field("tables", options.tables, "the tables").required(),
          table_map_field(options.feature_table_map),
          {"optimizer", options.optimizer, "how rows are updated"},
          Field::through("cache", options.cache, set_cache, "the cache of the cached tables"),
          {"bounds_check_mode", options.bounds_check_mode, "what happens to a bad index"}};
}

Fields fields_of(KeyValueOptions& options) {
  return {
      Field("tables", options.tables, "the tables").required(),
      table_map_field(options.feature_table_map),
      {"optimizer", options.optimizer, "how rows are updated"},
      {"init_range", options.init_range, "a new row is uniform within this of 0"},
      {"store", options.store, "where the rows are kept"},
      {"cache_sets", options.cache_sets,
       "the cache above any store but resident, in sets of 32 rows"},
      {"dram_rows", options.dram_rows, "for dram_ssd: the rows that stay in the host's memory"},
      {"folder", options.folder, "where RocksDB works"},
      Field("memory_bytes", options.memory_bytes, "for RocksDB's buffers and caches, as in 64MiB")
          .in_bytes(),
      {"buckets", options.buckets, "each table's buckets"},
      {"eviction", options.eviction, "when and which rows are evicted"},
      {"admit_chance", options.admit_chance,
       "the chance that a batch gives a row to a key that has none"}};
}

Fields fields_of(const KeyValueCounters& counters) {
  return {
      {"rows", counters.rows, "the rows that it holds"},
      {"bytes", counters.bytes, "the DRAM that FBGEMM would count for the rows"},
      {"evicted", counters.evicted, "the rows that were evicted"},
      {"distinct_lookups", counters.distinct_lookups, "the cache's lookups, each key once a batch"},
      {"distinct_misses", counters.distinct_misses, "distinct lookups that the cache did not hold"},
      {"scratch_rows", counters.scratch_rows, "distinct misses that found no line"},
      {"tiers", counters.tiers, "the counts of the cache and each tier below it"}};
}

Fields fields_of(ManagedCollisionOptions& options) {
  const auto set_collision = [&](const Value& given) {
    given.read(options.collision);
    const std::vector<TableSpec>& tables = options.embedding.tables;
    for (std::size_t t = 0; t < std::min(tables.size(), options.collision.size()); ++t)
      read_collision(given.items()[t], tables[t], options.collision[t]);
  };
  return fields_of(options.embedding) +
         Fields{Field::through("collision", options.collision, set_collision,
                               "a list with the map of each table, or with one for all")};
}

Fields fields_of(InferenceOptions& options) {
  const auto set_alignment = [&](int bytes) {
    if (options.format) options.format->row_alignment = bytes;
  };
  return format_fields(options.format) +
         Fields{Field::through("row_alignment", 1, set_alignment, "pads rows to a multiple of it"),
                {"tables", options.tables, "the tables' names; by default all that were saved"},
                table_map_field(options.feature_table_map),
                {"shards", options.shards, "splits each table by rows"},
                {"pooling", options.pooling, "by default the tables' own"},
                {"unseen_reads_zeros", options.unseen_reads_zeros,
                 "an unseen id of a dense or key-value table reads zeros"}};
}

Fields fields_of(TableOptions& options) {
  const auto for_key_value = [&](auto& member) {
    return [&](const Value& given) {
      if (options.spec.module != Module::kv)
        throw given.error("would change nothing, since it is not a kv table", "leave it out");
      given.read(member);
    };
  };
  const auto set_collision = [&](const Value& given) {
    read_collision(given, options.spec, options.collision);
  };
  return fields_of(options.spec) +
         Fields{{"load_factor", options.load_factor, "the share of its rows that is cached"},
                Field::through("collision", options.collision, set_collision, "how ids find rows"),
                Field::through("store", options.store, for_key_value(options.store),
                               "for kv: where the rows are kept"),
                Field::through("eviction", options.eviction, for_key_value(options.eviction),
                               "for kv: when and which rows each shard evicts"),
                Field::through("dram_rows", options.dram_rows, for_key_value(options.dram_rows),
                               "for dram_ssd: each shard's rows in the host's memory"),
                Field::through(
                    "admit_chance", options.admit_chance, for_key_value(options.admit_chance),
                    "for kv: the chance that a batch gives a row to a key that has none")};
}

Fields fields_of(ShardedEmbeddingOptions& options) {
  const auto set_optimizer = [&](const Value& given) {
    given.read(options.optimizer);
    options.keeps_optimizer = given.has("name");
  };
  return Fields{Field("tables", options.tables, "the tables").required(),
                table_map_field(options.feature_table_map),
                Field::through("optimizer", options.optimizer, set_optimizer,
                               "how rows are updated; by default of the plan's kind"),
                {"folder", options.folder, "where RocksDB works"}} +
         without(fields_of(options.sharding), {"ranks"});
}

}  // namespace embsim
