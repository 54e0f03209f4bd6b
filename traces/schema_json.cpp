#include <limits>
#include <nlohmann/json.hpp>

#include "core/names.h"
#include "core/text.h"
#include "traces/format.h"

namespace embsim::trace_format {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kHint = "see docs/traces.md for the format";

/// One object of the schema, and its place for messages.
class Fields {
 public:
  Fields(const Json& object, std::string place) : object_(object), place_(std::move(place)) {
    if (!object.is_object()) throw Error(place_, "is not an object", kHint);
  }

  /// A misspelt key must not leave its setting at the default.
  void allow_keys(std::initializer_list<std::string_view> allowed) const {
    for (const auto& entry : object_.items()) require_known_key(entry.key(), allowed, place_);
  }

  std::string text(const char* key) const { return get(key, &Json::is_string, "a string"); }
  const Json& list(const char* key) const { return get(key, &Json::is_array, "a list"); }

  template <class Int>
  Int integer(const char* key) const {
    const Json& value = get(key, &Json::is_number_unsigned, "a whole number");
    if (value.get<std::uint64_t>() > static_cast<std::uint64_t>(std::numeric_limits<Int>::max())) {
      throw Error(place_of(key), "is too large", kHint);
    }
    return value.get<Int>();
  }

  /// Overwrites the default in `value` if the key is there.
  template <class T>
  void optional(const char* key, T& value) const {
    if (!object_.contains(key)) return;
    if constexpr (std::is_same_v<T, bool>) {
      value = get(key, &Json::is_boolean, "true or false");
    } else if constexpr (std::is_enum_v<T>) {
      value = parse_name<T>(text(key), place_of(key));
    } else {
      value = integer<T>(key);
    }
  }

 private:
  std::string place_of(const char* key) const { return formatted("{}.{}", place_, key); }

  const Json& get(const char* key, bool (Json::*is_right)() const, const char* kind) const {
    const auto value = object_.find(key);
    if (value == object_.end()) throw Error(place_of(key), "is missing", kHint);
    if (!((*value).*is_right)()) throw Error(place_of(key), formatted("is not {}", kind), kHint);
    return *value;
  }

  const Json& object_;
  std::string place_;
};

TableSpec table_from(const Fields& fields) {
  fields.allow_keys(
      {"name", "rows", "dim", "dtype", "pooling", "placement", "module", "ids", "rows_inferred"});
  TableSpec table{.name = fields.text("name"), .rows = fields.integer<std::int64_t>("rows")};
  fields.optional("dim", table.dim);
  fields.optional("dtype", table.dtype);
  fields.optional("pooling", table.pooling);
  fields.optional("placement", table.placement);
  fields.optional("module", table.module);
  fields.optional("ids", table.ids);
  fields.optional("rows_inferred", table.rows_inferred);
  return table;
}

}  // namespace

std::string schema_to_json(const TraceSchema& schema) {
  Json json;
  for (const TableSpec& table : schema.tables) {
    json["tables"].push_back({{"name", table.name},
                              {"rows", table.rows},
                              {"dim", table.dim},
                              {"dtype", name_of(table.dtype)},
                              {"pooling", name_of(table.pooling)},
                              {"placement", name_of(table.placement)},
                              {"module", name_of(table.module)},
                              {"ids", name_of(table.ids)},
                              {"rows_inferred", table.rows_inferred}});
  }
  for (const FeatureSpec& feature : schema.features) {
    json["features"].push_back({{"name", feature.name}, {"table", feature.table}});
  }
  json["vbe_ranks"] = schema.vbe_ranks;
  json["has_weights"] = schema.has_weights;
  json["has_timestamps"] = schema.has_timestamps;
  json["has_labels"] = schema.has_labels;
  json["dense_features"] = schema.dense_features;
  return json.dump();
}

TraceSchema schema_from_json(const std::string& text) {
  const auto refuse_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > 16) throw Error("schema", "is nested too deeply", kHint);
    return true;
  };
  const Json json = Json::parse(text, refuse_depth, /*allow_exceptions=*/false);
  if (json.is_discarded()) throw Error("schema", "is not JSON", kHint);

  const Fields fields(json, "schema");
  fields.allow_keys({"tables", "features", "vbe_ranks", "has_weights", "has_timestamps",
                     "has_labels", "dense_features"});
  TraceSchema schema;
  for (const Json& table : fields.list("tables")) {
    schema.tables.push_back(
        table_from({table, formatted("schema.tables[{}]", schema.tables.size())}));
  }
  for (const Json& entry : fields.list("features")) {
    const Fields feature(entry, formatted("schema.features[{}]", schema.features.size()));
    feature.allow_keys({"name", "table"});
    schema.features.push_back({feature.text("name"), feature.integer<int>("table")});
  }
  fields.optional("vbe_ranks", schema.vbe_ranks);
  fields.optional("has_weights", schema.has_weights);
  fields.optional("has_timestamps", schema.has_timestamps);
  fields.optional("has_labels", schema.has_labels);
  fields.optional("dense_features", schema.dense_features);
  require_schema(schema, /*may_infer_rows=*/false);
  return schema;
}

}  // namespace embsim::trace_format
