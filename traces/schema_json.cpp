#include "traces/format.h"
#include "traces/json_fields.h"

namespace embsim::trace_format {
namespace {

constexpr const char* kHint = "see docs/traces.md for the format";

}  // namespace

std::string schema_to_json(const TraceSchema& schema) {
  JsonFields::Json json;
  for (const TableSpec& table : schema.tables) json["tables"].push_back(json_of(table));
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
  const JsonFields fields = JsonFields::parse(text, "schema", kHint);
  fields.allow_keys({"tables", "features", "vbe_ranks", "has_weights", "has_timestamps",
                     "has_labels", "dense_features"});
  TraceSchema schema;
  for (const JsonFields& table : fields.objects("tables"))
    schema.tables.push_back(table_from(table));
  for (const JsonFields& feature : fields.objects("features")) {
    feature.allow_keys({"name", "table"});
    schema.features.push_back({feature.text("name"), feature.integer<int>("table")});
  }
  fields.optional("vbe_ranks", schema.vbe_ranks);
  fields.optional("has_weights", schema.has_weights);
  fields.optional("has_timestamps", schema.has_timestamps);
  fields.optional("has_labels", schema.has_labels);
  fields.optional("dense_features", schema.dense_features);
  return schema;
}

}  // namespace embsim::trace_format
