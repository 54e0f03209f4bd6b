#include "python/bindings/settings.h"

#include <algorithm>
#include <cmath>

#include "check/ops/backward.h"
#include "experiments/train/model_tables.h"

namespace embsim::python {
namespace {

void read_multipass(Settings& from, Multipass& to) {
  from.read("num_passes", to.num_passes)
      .read("min_splitable_pass_size", to.min_splitable_pass_size);
}

void forbid_other_maps(nb::handle collision, Module module, const std::string& table) {
  if (collision.is_none()) return;
  const Settings given(collision, "collision");
  const std::string reason = fmt::format("table {} is {}", in_quotes(table), name_of(module));
  if (module == Module::dense) given.forbid({"buckets", "input_hash_size"}, reason);
  if (module != Module::hash)
    given.forbid({"max_probe", "hash_eviction", "ttl", "disable_fallback"}, reason);
  if (module != Module::mch)
    given.forbid({"mch_policy", "eviction_interval", "decay_exponent", "mch_filter",
                  "threshold_skew_multiplier", "per_id_probability", "history_size"},
                 reason);
}

}  // namespace

Settings::Settings(nb::handle dict, std::string place) : place_(std::move(place)) {
  if (!nb::try_cast(dict, dict_)) refuse(dict, place_, "a dict");
}

nb::object Settings::operator[](const char* key) {
  known_.emplace_back(key);
  return dict_.attr("get")(key);
}

void Settings::forbid(std::initializer_list<const char*> keys, std::string_view reason) const {
  for (const char* key : keys) {
    if (!dict_.attr("get")(key).is_none())
      throw Error(place_of(key), fmt::format("would change nothing, since {}", reason),
                  "leave it out");
  }
}

void Settings::require_no_others() const {
  for (const auto item : dict_) {
    const std::string key = nb::str(item.first).c_str();
    if (std::ranges::count(known_, key) == 0)
      throw Error(place_of(key), "is not a setting", "choose from " + joined(known_));
  }
}

void refuse(nb::handle value, const std::string& place, std::string_view wanted) {
  if (value.is_none()) throw Error(place, "is missing", fmt::format("give {}", wanted));
  const nb::str shown(nb::module_::import_("reprlib").attr("repr")(value));
  throw Error(place, fmt::format("{} is not {}", printable(shown.c_str()), wanted));
}

nb::list items_of(nb::handle sequence, const std::string& place) {
  const nb::object plain =
      nb::hasattr(sequence, "tolist") ? sequence.attr("tolist")() : nb::borrow(sequence);
  if (PySequence_Check(plain.ptr()) == 0 || nb::isinstance<nb::str>(plain))
    refuse(sequence, place, "a list");
  return nb::list(plain);
}

std::function<std::int64_t()> clock_of(nb::handle function, const std::string& place) {
  std::function<nb::object()> call;
  if (!nb::try_cast(function, call)) refuse(function, place, "a function");
  return [call, place] {
    const nb::gil_scoped_acquire gil;
    const nb::object now = call();
    std::int64_t whole = 0;
    double seconds = 0;
    if (PyIndex_Check(now.ptr()) != 0 && nb::try_cast(now, whole)) return whole;
    if (!nb::try_cast(now, seconds) || !(std::abs(seconds) < 0x1p63)) refuse(now, place, "a time");
    return static_cast<std::int64_t>(std::floor(seconds));
  };
}

std::filesystem::path path_of(nb::handle path, const std::string& place) {
  if (!nb::isinstance<nb::str>(path) && !nb::hasattr(path, "__fspath__"))
    refuse(path, place, "a path");
  const nb::bytes bytes(nb::module_::import_("os").attr("fsencode")(path));
  if (bytes.size() != std::string_view(bytes.c_str()).size()) refuse(path, place, "a path");
  return bytes.c_str();
}

nb::dict to_python(const TableSpec& table) {
  nb::dict dict;
  dict["name"] = table.name;
  dict["rows"] = table.rows;
  dict["dim"] = table.dim;
  dict["dtype"] = std::string(type_name(table));
  dict["pooling"] = std::string(name_of(table.pooling));
  dict["placement"] = std::string(name_of(table.placement));
  dict["module"] = std::string(name_of(table.module));
  dict["ids"] = std::string(name_of(table.ids));
  if (table.buckets > 0) dict["buckets"] = table.buckets;
  return dict;
}

void read_settings(Settings& from, TableSpec& to) {
  to.name = from.get<std::string>("name");
  std::string type(type_name(to));
  from.read("rows", to.rows)
      .read("dim", to.dim)
      .read("dtype", type)
      .read("pooling", to.pooling)
      .read("buckets", to.buckets);
  parse_type(type, from.place_of("dtype"), to);
  from.read("placement", to.placement).read("module", to.module).read("ids", to.ids);
}

void read_settings(Settings& from, Optimizer& to) {
  from.read("name", to.type);
  for (const auto& [key, setting] : kOptimizerSettings) from.read(key, to.*setting);
  from.read("weight_decay_mode", to.weight_decay_mode);
  from.read("stochastic_rounding", to.stochastic_rounding).read("seed", to.seed);
}

void read_settings(Settings& from, RowFormat& to) {
  from.read("bits", to.bits).read("layout", to.layout).read("row_alignment", to.row_alignment);
}

void read_settings(Settings& from, Blocks& to) {
  from.read("size", to.size).read("total_num_blocks", to.total_num_blocks);
  from.read("keep_orig_idx", to.keep_orig_idx).read("keep_pruned", to.keep_pruned);
}

void read_settings(Settings& from, CacheConfig& to) {
  from.read("cache_sets", to.sets).read("total_cache_hash_size", to.sentinel);
  from.read("policy", to.algorithm).read("locking", to.locking).read("wide_sets", to.wide_sets);
  read_multipass(from, to.multipass);
}

void read_settings(Settings& from, CacheOptions& to) {
  from.read("policy", to.algorithm).read("load_factor", to.load_factor).read("sets", to.sets);
  if (to.sets != 0) from.forbid({"load_factor"}, "sets gives the size");
  from.read("precision", to.precision).read("prefetch_pipeline", to.prefetch_pipeline);
  read_multipass(from, to.multipass);
}

void read_settings(Settings& from, Eviction& to) {
  from.read("rule", to.rule).read("ttl", to.ttl).read("min_count", to.min_count);
  from.read("count_decay", to.count_decay).read("min_norm", to.min_norm);
  from.read("every_steps", to.every_steps)
      .read("max_rows", to.max_rows)
      .read("max_bytes", to.max_bytes);
}

void read_settings(Settings& from, CollisionOptions& to) {
  from.read("buckets", to.buckets).read("input_hash_size", to.input_hash_size);
  MchOptions& mch = to.mch;
  from.read("mch_policy", mch.policy).read("eviction_interval", mch.eviction_interval);
  from.read("decay_exponent", mch.decay_exponent).read("mch_filter", mch.filter);
  from.read("threshold_skew_multiplier", mch.threshold_skew_multiplier);
  from.read("per_id_probability", mch.per_id_probability).read("history_size", mch.history_size);
  HashOptions& hash = to.hash;
  from.read("max_probe", hash.max_probe).read("hash_eviction", hash.eviction).read("ttl", hash.ttl);
  from.read("disable_fallback", hash.disable_fallback);
}

void read_settings(Settings& from, EmbeddingOptions& to) {
  from.read("tables", to.tables).read("feature_table_map", to.feature_table_map);
  from.read("optimizer", to.optimizer).read("cache", to.cache);
  from.read("bounds_check_mode", to.bounds_check_mode);
}

void read_settings(Settings& from, KeyValueOptions& to) {
  from.read("tables", to.tables).read("feature_table_map", to.feature_table_map);
  from.read("optimizer", to.optimizer).read("init_range", to.init_range).read("store", to.store);
  from.read("cache_sets", to.cache_sets)
      .read("folder", to.folder)
      .read("memory_bytes", to.memory_bytes);
  from.read("buckets", to.buckets).read("eviction", to.eviction).read("clock", to.clock);
}

void read_settings(Settings& from, ManagedCollisionOptions& to) {
  read_settings(from, to.embedding);
  from.read("collision", to.collision).read("clock", to.clock);
  const std::vector<TableSpec>& tables = to.embedding.tables;
  for (std::size_t t = 0; t < std::min(tables.size(), to.collision.size()); ++t)
    forbid_other_maps(items_of(from["collision"], "collision")[t], tables[t].module,
                      tables[t].name);
}

void read_settings(Settings& from, InferenceOptions& to) {
  from.read("tables", to.tables).read("feature_table_map", to.feature_table_map);
  from.read("shards", to.shards)
      .read("pooling", to.pooling)
      .read("unseen_reads_zeros", to.unseen_reads_zeros);
  read_settings(from, *to.format);
  if (to.format->bits != 32) return;
  if (to.format->layout != RowFormat().layout)
    from.forbid({"layout"}, "rows stay as they were saved");
  to.format.reset();
}

void read_settings(Settings& from, TableOptions& to) {
  read_settings(from, to.spec);
  from.read("load_factor", to.load_factor).read("collision", to.collision);
  from.read("store", to.store).read("eviction", to.eviction);
  forbid_other_maps(from["collision"], to.spec.module, to.spec.name);
  if (to.spec.module != Module::kv) from.forbid({"store", "eviction"}, "it is not a kv table");
}

void read_settings(Settings& from, ShardedEmbeddingOptions& to) {
  from.read("tables", to.tables).read("feature_table_map", to.feature_table_map);
  from.read("optimizer", to.optimizer).read("sharding", to.sharding.sharding);
  from.read("plan", to.sharding.file).read("one_tbe_per_table", to.sharding.one_tbe_per_table);
  from.read("folder", to.folder);
}

void read_settings(Settings& from, FeatureSpec& to) {
  from.read("name", to.name).read("table", to.table);
}

void read_settings(Settings& from, TraceSchema& to) {
  from.read("tables", to.tables).read("features", to.features).read("vbe_ranks", to.vbe_ranks);
  from.read("has_weights", to.has_weights).read("has_timestamps", to.has_timestamps);
  from.read("has_labels", to.has_labels).read("dense_features", to.dense_features);
}

}  // namespace embsim::python
