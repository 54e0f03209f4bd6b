#include "experiments/train/setup.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/files.h"
#include "core/base/text.h"
#include "runtime/settings.h"
#include "runtime/tables/checkpoint/manifest.h"

namespace embsim {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr std::int64_t kMostInt = std::numeric_limits<int>::max();
constexpr const char* kHint = "docs/how-to/train.md shows a model's file";

/// Whether a table is `mch` or `hash`.
bool has_map(const TableSpec& spec, TrainOptions::Tables own, const Value& entry) {
  if (entry.has("module")) only(fields_of(own), {"module"}).front().read(entry["module"], {});
  const Module module = own.module.value_or(spec.module);
  return module == Module::mch || module == Module::hash;
}

/// `own` starts with the settings for all tables, which the table's entry may replace. Unless the
/// model `has_maps`, the slots among those settings are also for `kv` and dense tables.
ModelTable table_of(const TableSpec& spec, TrainOptions::Tables own, const Value& entry,
                    bool has_maps) {
  constexpr std::int64_t kLeastSlotsInBucket = 64;
  // Which keys the entry may have depends on what its earlier keys say.
  std::vector<std::string_view> known;
  const auto read = [&](const Fields& fields) {
    for (const Field& field : fields) {
      known.push_back(field.name);
      if (entry.has(field.name)) field.read(entry[field.name], field.bounds);
    }
  };
  read(only(fields_of(own), {"module", "dim", "load_factor"}));
  ModelTable table{{spec, own.load_factor}};
  const Module module = table.spec.module = own.module.value_or(spec.module);
  table.spec.dim = own.dim.value_or(spec.dim);
  table.spec.placement = own.load_factor ? Placement::cached : Placement::device;
  if (has_maps && !own.modulo && (module == Module::dense || module == Module::kv))
    own.slots.reset();
  read(only(fields_of(own), {"slots"}));
  table.takes_raw_ids = module != Module::dense || own.modulo || own.slots.has_value();
  if (module == Module::dense && table.takes_raw_ids) table.spec.ids = IdMode::modulo;
  if (module == Module::kv) {
    if (own.slots) table.eviction.rule = EvictionRule::oldest;
    read(only(fields_of(own), {"store", "dram_rows"}));
    if (own.dram_rows && !own.store) own.store = Store::dram_ssd;
    // A table that has a store of its own leaves the DRAM of the others alone.
    if (own.store == Store::dram_ssd || entry.has("dram_rows") || !entry.has("store"))
      table.dram_rows = own.dram_rows.value_or(0);
    read(only(fields_of(table), {"admit_chance"}));
    // A plan may yet put it behind a cache, so it has a store in any case.
    table.store = own.store.value_or(Store::dram);
    if (own.store)
      table.spec.placement = own.store == Store::resident ? Placement::device : Placement::cached;
    read(formerly(entry, renamed(fields_of(table.eviction), "rule", "kv_eviction"), "kv_eviction",
                  "eviction"));
    if (table.eviction.rule != EvictionRule::none && table.eviction.max_rows == 0)
      table.kv_slots = own.slots.value_or(0);
  } else {
    table.spec.rows = own.slots.value_or(spec.rows);
    read(only(fields_of(table.spec), {"placement"}));
  }
  if (module == Module::mch || module == Module::hash) {
    table.collision.buckets = static_cast<int>(std::clamp<std::int64_t>(
        table.spec.rows / kLeastSlotsInBucket, 1, table.collision.buckets));
    if (module == Module::mch) table.collision.mch.history_size = kMostInt;
  }
  read(collision_fields(table.collision, module));
  for (const std::string& key : entry.keys()) {
    if (key == "name" || std::ranges::count(known, key) > 0) continue;
    throw entry[key].error(fmt::format("is not a setting of a {} table", name_of(module)),
                           "they are " + joined(known));
  }
  return table;
}

/// Refuses options for all tables that act on none of them.
void require_use(const TrainOptions& options, const std::vector<ModelTable>& tables) {
  const auto has = [&](auto value, auto member) {
    return std::ranges::any_of(
        tables, [&](const TableOptions& table) { return table.spec.*member == value; });
  };
  if (options.tables.load_factor && !has(Placement::cached, &TableSpec::placement))
    throw Error("load_factor", "would change nothing", "no table is behind a cache");
  if ((options.tables.store || options.tables.dram_rows) && !has(Module::kv, &TableSpec::module))
    throw Error(options.tables.store ? "store" : "dram_rows",
                "is for kv tables, and there are none", "add `module`, or leave it out");
  const bool on_disk = std::ranges::any_of(tables, uses_ssd, &TableOptions::store);
  if (!options.folder.empty() && !on_disk && options.sharding.has_plan())
    throw Error("folder",
                "would change nothing, since train goes by its own `store`, not the plan's",
                "add `store=rocksdb` or `dram_rows`, or leave it out");
  if (options.folder.empty() == on_disk)
    throw Error("folder", on_disk ? "is missing" : "would change nothing",
                "`store=rocksdb` and `dram_rows` need one, and no other store does");
}

constexpr const char* kTrace = "digest of the trace";
constexpr const char* kTraceV1 = "trace digest";
constexpr const char* kSeed = "--seed";
constexpr const char* kLabels = "source of labels";
constexpr const char* kThreshold = "--label-threshold";
constexpr const char* kBottom = "--bottom";
constexpr const char* kPostprocs = "--postproc";
constexpr const char* kTop = "--top";
// Checkpoints of release 0.1 lack these two.
constexpr const char* kFeatures = "features";
constexpr const char* kPostprocRows = "rows for postprocs";
// A resumed run may change these two, if it means to.
constexpr const char* kLearningRate = "--learning-rate";
constexpr const char* kModel = "--model";

/// The key of a `modulo` table, which a checkpoint's tables do not tell from a dense one.
std::string module_setting(const TableSpec& table) { return "module of table " + table.name; }

/// An option that is left out is stored as empty text, which is also how an absent key reads.
template <class Number>
std::string stored(const std::optional<Number>& option) {
  return option ? fmt::to_string(*option) : "";
}

std::vector<std::string> stored_list(const std::string& text) {
  return absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty());
}

template <class Number>
std::vector<Number> stored_numbers(const std::string& text) {
  std::vector<Number> numbers;
  for (const std::string& word : stored_list(text)) {
    Number& number = numbers.emplace_back();
    if constexpr (std::is_integral_v<Number>) {
      if (absl::SimpleAtoi(word, &number)) continue;
    } else {
      if (absl::SimpleAtof(word, &number)) continue;
    }
    throw Error("the checkpoint", fmt::format("has {} for a number", in_quotes(word)),
                checkpoint::kDamagedHint);
  }
  return numbers;
}

/// The table of each feature, and the number of dense features.
std::string features_of(const TraceSchema& schema) {
  return fmt::format("{}; {} dense", joined(schema.feature_table_map()), schema.dense_features);
}

/// Checkpoints store an option under its flag.
std::string in_messages(const std::string& key) {
  if (!key.starts_with("--")) return key;
  return fmt::format("`{}`", absl::StrReplaceAll(key.substr(2), {{"-", "_"}}));
}

}  // namespace

std::vector<ModelTable> model_tables(const TraceSchema& schema, const TrainOptions& options,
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

  bool has_maps = false;
  for (std::size_t t = 0; t < entries.size(); ++t)
    has_maps |= has_map(schema.tables[t], options.tables, entries[t]);
  std::vector<ModelTable> tables;
  for (const TableSpec& spec : schema.tables) {
    TableSpec& own =
        tables.emplace_back(table_of(spec, options.tables, entries[tables.size()], has_maps)).spec;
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
  require_use(options, tables);
  return tables;
}

// Adagrad's first steps move a row by the rate times the root of its width. If that is too far, the
// dot products leap, the loss swings, and differences in rounding grow from step to step.
float default_learning_rate(OptimizerType optimizer, int dim) {
  constexpr float kFullRate = 0.02F;
  constexpr float kDimAtFullRate = 32;
  if (optimizer == OptimizerType::exact_sgd) return kFullRate;
  return kFullRate * std::min(1.F, std::sqrt(kDimAtFullRate / static_cast<float>(dim)));
}

TraceSchema postproc_schema(TraceSchema schema, const std::vector<ModelTable>& tables) {
  for (std::size_t t = 0; t < tables.size(); ++t) {
    if (tables[t].spec.module == Module::dense) schema.tables[t].rows = tables[t].spec.rows;
  }
  return schema;
}

RunSettings run_settings(TraceReader& trace, const TrainOptions& options,
                         const std::vector<ModelTable>& tables, const TrainResult& setting,
                         float learning_rate) {
  const bool stops = options.uneven_end == UnevenEnd::stop_together;
  const std::int64_t samples = held_out(trace, options.holdout).first;
  const std::string model =
      options.model.empty() ? ""
                            : std::to_string(checkpoint::digest_of(read_file(options.model)).crc32);
  RunSettings settings{
      {kTrace, trace.digest()},
      {kSeed, std::to_string(options.stream.seed)},
      {"--batch-size", std::to_string(setting.batch_size)},
      {"shuffle window", options.shuffle ? std::to_string(options.shuffle_window) : "none"},
      {"number of samples", std::to_string(samples - (stops ? samples % setting.ranks : 0))},
      {"--holdout", stored(options.holdout)},
      {kLabels, setting.teacher ? "teacher" : "trace"},
      {kThreshold, stored(options.label_threshold)},
      {kBottom, joined(options.bottom)},
      {kTop, joined(options.top)},
      {kPostprocs, joined(options.postprocs)},
      {kLearningRate, fmt::format("{}", learning_rate)},
      {kModel, model}};
  for (const ModelTable& table : tables) {
    if (table.is_modulo()) settings[module_setting(table.spec)] = "modulo";
  }
  return settings;
}

void add_schema(const TraceSchema& schema, RunSettings& settings) {
  std::vector<std::int64_t> rows;
  for (const TableSpec& table : schema.tables) rows.push_back(table.rows);
  settings[kPostprocRows] = joined(rows);
  settings[kFeatures] = features_of(schema);
}

std::optional<SavedModel> saved_model(RunSettings settings, const std::vector<TableSpec>& saved,
                                      const TraceSchema& schema) {
  if (!std::ranges::equal(saved, schema.tables, {}, &TableSpec::name, &TableSpec::name) ||
      (settings.contains(kFeatures) && settings[kFeatures] != features_of(schema)))
    return std::nullopt;
  TrainOptions options{.bottom = stored_numbers<int>(settings[kBottom]),
                       .top = stored_numbers<int>(settings[kTop]),
                       .teacher = settings[kLabels] == "teacher",
                       .shuffle = false,
                       .workers = 0,
                       .postprocs = stored_list(settings[kPostprocs])};
  for (const auto seed : stored_numbers<std::uint64_t>(settings[kSeed])) options.stream.seed = seed;
  for (const float least : stored_numbers<float>(settings[kThreshold]))
    options.label_threshold = least;

  std::vector<ModelTable> tables;
  for (const TableSpec& spec : saved) {
    // A dense table takes the trace's rows, unless this trace would give its ids other rows.
    const TableSpec& traced = schema.tables[tables.size()];
    const bool has_other_rows =
        spec.ids != IdMode::dense && (spec.ids != traced.ids || spec.rows != traced.rows);
    tables.push_back({{spec},
                      spec.module != Module::dense || has_other_rows ||
                          settings.contains(module_setting(spec))});
  }
  SavedModel model{options, tables, postproc_schema(schema, tables)};
  const auto rows = stored_numbers<std::int64_t>(settings[kPostprocRows]);
  for (std::size_t t = 0; t < std::min(rows.size(), tables.size()); ++t)
    model.postproc_schema.tables[t].rows = rows[t];
  return model;
}

void compare_settings(const RunSettings& own, RunSettings saved, const std::string& checkpoint,
                      TraceReader& trace, std::vector<std::string>& notes) {
  if (saved.contains(kTraceV1))
    saved[kTrace] = saved[kTraceV1] == trace.digest_v1() ? own.at(kTrace) : saved[kTraceV1];
  for (const auto& [name, value] : own) {
    if (saved[name] == value) continue;
    if (name != kLearningRate && name != kModel)
      throw Error(checkpoint,
                  fmt::format("its {} is {}, but this run's is {}", in_messages(name),
                              in_quotes(saved[name]), in_quotes(value)),
                  "resume with the same trace and options");
    notes.push_back(
        fmt::format("{} is not what the checkpoint was trained with", in_messages(name)));
  }
}

}  // namespace embsim
