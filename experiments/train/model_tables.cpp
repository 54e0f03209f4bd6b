#include "experiments/train/model_tables.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "core/portable/buckets.h"
#include "traces/toml_file.h"

namespace embsim {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr std::int64_t kMostInt = std::numeric_limits<int>::max();
constexpr std::int64_t kMostTime = std::int64_t{1} << 62;
constexpr const char* kHint = "docs/train.md shows a model's file";

bool has_map(Module module) { return module == Module::mch || module == Module::hash; }

/// `own` is the table's entry in the file, and may be empty.
class TableBuilder {
 public:
  explicit TableBuilder(const toml::table& own) : own_(own) {}

  TableOptions build(const TableSpec& spec, TrainOptions::Tables all) {
    choose("module", all.module);
    count("dim", all.dim, kMaxDim);
    if (const auto factor = take("load_factor")) all.load_factor = factor->number();
    TableOptions table{spec, all.load_factor};
    table.spec.module = all.module.value_or(spec.module);
    table.spec.dim = all.dim.value_or(spec.dim);
    table.spec.placement = all.load_factor ? Placement::cached : Placement::device;
    if (table.spec.module == Module::kv) {
      read_key_value(all, table);
    } else {
      choose("placement", table.spec.placement);
    }
    if (has_map(table.spec.module)) read_map(all, table);
    if (table.spec.module != Module::dense) {
      count("buckets", table.collision.buckets, Buckets::kMost);
      if (const auto size = take("input_hash_size"))
        table.collision.input_hash_size =
            size->integer(0, std::numeric_limits<std::int64_t>::max());
    }
    for (const auto& [key, value] : own_) {
      if (key == "name" || std::ranges::count(known_, key.str()) > 0) continue;
      throw Error(place_of(key.source()),
                  fmt::format("{} is not a setting of a {} table", in_quotes(key.str()),
                              name_of(table.spec.module)),
                  "they are " + joined(known_));
    }
    return table;
  }

 private:
  std::optional<Setting> take(std::string_view key) {
    known_.push_back(key);
    return find(own_, key);
  }

  template <class T>
  void count(std::string_view key, T& value, std::int64_t most) {
    if (const auto setting = take(key)) value = setting->integer(1, most);
  }
  template <class T>
  void amount(std::string_view key, T& value) {
    if (const auto setting = take(key)) value = setting->amount();
  }
  template <class Enum>
  void choose(std::string_view key, Enum& value) {
    if (const auto setting = take(key)) value = setting->choice<Enum>();
  }
  template <class Enum>
  void choose(std::string_view key, std::optional<Enum>& value) {
    if (const auto setting = take(key)) value = setting->choice<Enum>();
  }

  void read_key_value(TrainOptions::Tables all, TableOptions& table) {
    choose("store", all.store);
    // A plan may yet put it behind a cache, so it has a store in any case.
    table.store = all.store.value_or(Store::dram);
    if (all.store)
      table.spec.placement = all.store == Store::resident ? Placement::device : Placement::cached;
    choose("eviction", table.eviction.rule);
    count("ttl", table.eviction.ttl, kMostTime);
    count("min_count", table.eviction.min_count, kMostTime);
    amount("count_decay", table.eviction.count_decay);
    amount("min_norm", table.eviction.min_norm);
    count("every_steps", table.eviction.every_steps, kMostInt);
    count("max_rows", table.eviction.max_rows, kMostTime);
  }

  void read_map(TrainOptions::Tables all, TableOptions& table) {
    constexpr std::int64_t kLeastSlotsInBucket = 64;
    count("slots", all.slots, kMostInt);
    table.spec.rows = all.slots.value_or(table.spec.rows);
    CollisionOptions& collision = table.collision;
    collision.buckets = static_cast<int>(
        std::clamp<std::int64_t>(table.spec.rows / kLeastSlotsInBucket, 1, collision.buckets));
    if (table.spec.module == Module::hash) {
      choose("hash_eviction", collision.hash.eviction);
      count("ttl", collision.hash.ttl, kMostTime);
      count("max_probe", collision.hash.max_probe, kMostInt);
      return;
    }
    collision.mch.history_size = kMostInt;
    choose("mch_policy", collision.mch.policy);
    choose("mch_filter", collision.mch.filter);
    count("eviction_interval", collision.mch.eviction_interval, kMostInt);
    amount("decay_exponent", collision.mch.decay_exponent);
    count("history_size", collision.mch.history_size, kMostInt);
  }

  const toml::table& own_;
  std::vector<std::string_view> known_;
};

void require_use(bool given, const std::vector<TableOptions>& tables, bool (*is_for)(Module),
                 const char* option, const char* modules) {
  if (!given || std::ranges::any_of(
                    tables, [&](const TableOptions& table) { return is_for(table.spec.module); }))
    return;
  throw Error(option, fmt::format("is for {} tables, and there are none", modules),
              "add --module, or leave it out");
}

}  // namespace

std::vector<TableOptions> model_tables(const TraceSchema& schema, const TrainOptions& options,
                                       std::vector<std::string>& notes) {
  const toml::table root = options.model.empty() ? toml::table() : read_toml(options.model, kHint);
  require_version(root, kVersion);
  require_keys(root, {"version", "table"});
  std::vector<std::string_view> names;
  for (const TableSpec& spec : schema.tables) names.push_back(spec.name);
  const toml::table nothing;
  std::vector entries(names.size(), &nothing);
  for (const toml::table* entry : tables_in(root, "table", kHint)) {
    const Setting name = require(*entry, "name", kHint);
    if (std::exchange(entries[choose(name.text(), names, name.place())], entry) != &nothing)
      throw Error(name.place(), "names a table again", "give each one entry");
  }

  std::vector<TableOptions> tables;
  for (const TableSpec& spec : schema.tables) {
    TableSpec& own =
        tables.emplace_back(TableBuilder(*entries[tables.size()]).build(spec, options.tables)).spec;
    if (own.dim != tables[0].spec.dim) {
      throw Error("table " + in_quotes(own.name),
                  fmt::format("is {} wide, but {} is {}, and DLRM takes their dot products",
                              own.dim, in_quotes(names[0]), tables[0].spec.dim),
                  "give all one width with --dim");
    }
    if (own.pooling != Pooling::none) continue;
    own.pooling = Pooling::sum;
    notes.push_back(
        fmt::format("table {} pools by sum, since DLRM takes one vector for each feature",
                    in_quotes(own.name)));
  }
  const bool on_disk = std::ranges::count(tables, Store::rocksdb, &TableOptions::store) > 0;
  if (options.folder.empty() == on_disk)
    throw Error("--folder", on_disk ? "is missing" : "would change nothing",
                "RocksDB needs one, and no other store does");
  if (options.tables.load_factor && std::ranges::none_of(tables, [](const TableOptions& table) {
        return table.spec.placement == Placement::cached;
      }))
    throw Error("--load-factor", "would change nothing", "no table is behind a cache");
  require_use(options.tables.slots.has_value(), tables, has_map, "--slots", "mch and hash");
  require_use(
      options.tables.store.has_value(), tables, [](Module module) { return module == Module::kv; },
      "--store", "kv");
  return tables;
}

}  // namespace embsim
