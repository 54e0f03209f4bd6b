#include "core/base/fields.h"
#include "traces/format.h"

namespace embsim {

Fields fields_of(FeatureSpec& feature) {
  return {
      Field("name", feature.name, "the feature's key").required(),
      Field("table", feature.table, "the number of the table that it reads").within(0).required()};
}

Fields fields_of(TraceSchema& schema) {
  return {Field("tables", schema.tables, "the tables").required(),
          Field("features", schema.features, "the features, in the order of a batch").required(),
          Field("vbe_ranks", schema.vbe_ranks, "the ranks of a variable batch, or 0").within(0),
          {"has_weights", schema.has_weights, "whether each id has a weight"},
          {"has_timestamps", schema.has_timestamps, "whether each sample has a time"},
          {"has_labels", schema.has_labels, "whether each sample has a label"},
          Field("dense_features", schema.dense_features, "how many each sample has").within(0)};
}

std::string trace_format::schema_to_json(const TraceSchema& schema) {
  return Value::of(schema).spelling();
}

TraceSchema trace_format::schema_from_json(const std::string& text) {
  return Value::parse_json(text, {"schema", "see docs/reference/traces.md for the format"})
      .as<TraceSchema>();
}

}  // namespace embsim
