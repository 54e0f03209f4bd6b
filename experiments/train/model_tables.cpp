#include "experiments/train/model_tables.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "runtime/settings.h"

namespace embsim {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr std::int64_t kMostInt = std::numeric_limits<int>::max();
constexpr const char* kHint = "docs/how-to/train.md shows a model's file";

bool has_map(Module module) { return module == Module::mch || module == Module::hash; }

/// Reads the fields that a table's entry has, and remembers their names.
class TableEntry {
 public:
  explicit TableEntry(Value given) : given_(std::move(given)) {}

  const Value& given() const { return given_; }

  void read(const Fields& fields) {
    for (const Field& field : fields) {
      known_.push_back(field.name);
      if (given_.has(field.name)) field.read(given_[field.name], field.bounds);
    }
  }

  void require_no_others(Module module) const {
    for (const std::string& key : given_.keys()) {
      if (key == "name" || std::ranges::count(known_, key) > 0) continue;
      throw given_[key].error(fmt::format("is not a setting of a {} table", name_of(module)),
                              "they are " + joined(known_));
    }
  }

 private:
  Value given_;
  std::vector<std::string_view> known_;
};

/// `own` starts with the settings for all tables, which the table's entry may replace.
TableOptions table_of(const TableSpec& spec, TrainOptions::Tables own, TableEntry entry) {
  constexpr std::int64_t kLeastSlotsInBucket = 64;
  entry.read(only(fields_of(own), {"module", "dim", "load_factor"}));
  TableOptions table{spec, own.load_factor};
  const Module module = table.spec.module = own.module.value_or(spec.module);
  table.spec.dim = own.dim.value_or(spec.dim);
  table.spec.placement = own.load_factor ? Placement::cached : Placement::device;
  if (module == Module::kv) {
    entry.read(only(fields_of(own), {"store"}));
    // A plan may yet put it behind a cache, so it has a store in any case.
    table.store = own.store.value_or(Store::dram);
    if (own.store)
      table.spec.placement = own.store == Store::resident ? Placement::device : Placement::cached;
    entry.read(formerly(entry.given(), renamed(fields_of(table.eviction), "rule", "kv_eviction"),
                        "kv_eviction", "eviction"));
  } else {
    entry.read(only(fields_of(table.spec), {"placement"}));
  }
  if (has_map(module)) {
    entry.read(only(fields_of(own), {"slots"}));
    table.spec.rows = own.slots.value_or(table.spec.rows);
    table.collision.buckets = static_cast<int>(std::clamp<std::int64_t>(
        table.spec.rows / kLeastSlotsInBucket, 1, table.collision.buckets));
    if (module == Module::mch) table.collision.mch.history_size = kMostInt;
  }
  entry.read(collision_fields(table.collision, module));
  entry.require_no_others(module);
  return table;
}

void require_use(bool given, const std::vector<TableOptions>& tables, bool (*is_for)(Module),
                 const char* option, const char* modules) {
  if (!given || std::ranges::any_of(
                    tables, [&](const TableOptions& table) { return is_for(table.spec.module); }))
    return;
  throw Error(option, fmt::format("is for {} tables, and there are none", modules),
              "add `module`, or leave it out");
}

}  // namespace

std::vector<TableOptions> model_tables(const TraceSchema& schema, const TrainOptions& options,
                                       std::vector<std::string>& notes) {
  const Value nothing = Value::of(Fields());
  const Value root = options.model.empty() ? nothing : Value::read_toml(options.model, kHint);
  root.require_version(kVersion);
  root.allow_keys({"version", "table"});
  std::vector<std::string_view> names;
  for (const TableSpec& spec : schema.tables) names.push_back(spec.name);
  std::vector entries(names.size(), nothing);
  for (const Value& entry : root.items_of("table")) {
    const Value name = entry["name"];
    if (std::exchange(entries[choose(name.text(), names, name.place())], entry).has("name"))
      throw name.error("names a table again", "give each one entry");
  }

  std::vector<TableOptions> tables;
  for (const TableSpec& spec : schema.tables) {
    TableSpec& own =
        tables.emplace_back(table_of(spec, options.tables, TableEntry(entries[tables.size()])))
            .spec;
    if (own.dim != tables[0].spec.dim) {
      throw Error("table " + in_quotes(own.name),
                  fmt::format("is {} wide, but {} is {}, and DLRM takes their dot products",
                              own.dim, in_quotes(names[0]), tables[0].spec.dim),
                  "give all one width with `dim`");
    }
    if (own.pooling != Pooling::none) continue;
    own.pooling = Pooling::sum;
    notes.push_back(
        fmt::format("table {} pools by sum, since DLRM takes one vector for each feature",
                    in_quotes(own.name)));
  }
  const bool on_disk = std::ranges::count(tables, Store::rocksdb, &TableOptions::store) > 0;
  if (options.folder.empty() == on_disk)
    throw Error("folder", on_disk ? "is missing" : "would change nothing",
                "RocksDB needs one, and no other store does");
  if (options.tables.load_factor && std::ranges::none_of(tables, [](const TableOptions& table) {
        return table.spec.placement == Placement::cached;
      }))
    throw Error("load_factor", "would change nothing", "no table is behind a cache");
  require_use(options.tables.slots.has_value(), tables, has_map, "slots", "mch and hash");
  require_use(
      options.tables.store.has_value(), tables, [](Module module) { return module == Module::kv; },
      "store", "kv");
  return tables;
}

}  // namespace embsim
