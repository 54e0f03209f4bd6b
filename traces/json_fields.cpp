#include "traces/json_fields.h"

#include <tuple>

#include "core/base/text.h"

namespace embsim {

JsonFields::JsonFields(std::shared_ptr<const Json> object, std::string place, const char* hint)
    : object_(std::move(object)), place_(std::move(place)), hint_(hint) {
  if (!object_->is_object()) throw Error(place_, "is not an object", hint_);
}

JsonFields JsonFields::parse(const std::string& text, const std::string& name, const char* hint) {
  // With a callback, nlohmann's time is quadratic in the objects that it keeps, so this keeps none.
  const auto refuse_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > 16) throw Error(name, "is nested too deeply", hint);
    return false;
  };
  std::ignore = Json::parse(text, refuse_depth, /*allow_exceptions=*/false);
  auto json = std::make_shared<const Json>(Json::parse(text, nullptr, /*allow_exceptions=*/false));
  if (json->is_discarded()) throw Error(name, "is not JSON", hint);
  return {std::move(json), name, hint};
}

void JsonFields::allow_keys(std::initializer_list<std::string_view> allowed) const {
  for (const auto& entry : object_->items()) require_known_key(entry.key(), allowed, place_);
}

JsonFields JsonFields::object(const char* key) const {
  return {{object_, &get(key, &Json::is_object, "an object")}, place_of(key), hint_};
}

std::vector<JsonFields> JsonFields::objects(const char* key) const {
  std::vector<JsonFields> list;
  for (const Json& item : get(key, &Json::is_array, "a list"))
    list.push_back({{object_, &item}, fmt::format("{}[{}]", place_of(key), list.size()), hint_});
  return list;
}

const JsonFields::Json& JsonFields::get(const char* key, bool (Json::*is_right)() const,
                                        const char* kind) const {
  const auto value = object_->find(key);
  if (value == object_->end()) throw Error(place_of(key), "is missing", hint_);
  if (!((*value).*is_right)()) throw Error(place_of(key), fmt::format("is not {}", kind), hint_);
  return *value;
}

JsonFields::Json json_of(const TableSpec& table) {
  JsonFields::Json json{{"name", table.name},
                        {"rows", table.rows},
                        {"dim", table.dim},
                        {"dtype", type_name(table)},
                        {"pooling", name_of(table.pooling)},
                        {"placement", name_of(table.placement)},
                        {"module", name_of(table.module)},
                        {"ids", name_of(table.ids)},
                        {"rows_inferred", table.rows_inferred}};
  if (table.buckets > 0) json["buckets"] = table.buckets;
  return json;
}

TableSpec table_from(const JsonFields& fields) {
  fields.allow_keys({"name", "rows", "dim", "dtype", "pooling", "placement", "module", "ids",
                     "rows_inferred", "buckets"});
  TableSpec table{.name = fields.text("name"), .rows = fields.integer<std::int64_t>("rows")};
  fields.optional("dim", table.dim);
  if (fields.has("dtype")) parse_type(fields.text("dtype"), fields.place_of("dtype"), table);
  fields.optional("buckets", table.buckets);
  fields.optional("pooling", table.pooling);
  fields.optional("placement", table.placement);
  fields.optional("module", table.module);
  fields.optional("ids", table.ids);
  fields.optional("rows_inferred", table.rows_inferred);
  return table;
}

}  // namespace embsim
