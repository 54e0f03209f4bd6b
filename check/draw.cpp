#include "check/draw.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "embsim/error.h"

namespace embsim {

CacheSpace GivenLookups::space() const {
  std::vector<LinearId> first_ids{0};
  std::partial_sum(rows.begin(), rows.end(), std::back_inserter(first_ids));
  std::vector<LinearId> cumsum;
  for (const int table : feature_table_map) cumsum.push_back(first_ids[table]);
  cumsum.push_back(first_ids.back());
  return CacheSpace(cumsum);
}

std::optional<Value> Draw::pick(std::string_view key) {
  const auto listed = supported.find(key);
  if (!listed) return std::nullopt;
  const std::vector<Value> values = listed->items();
  return values.at(picks_.below(std::ssize(values)));
}

void Draw::choose(const Fields& settings) {
  for (const Field& field : settings) {
    const auto value = pick(field.name);
    if (value) field.read(*value, field.bounds);
    choices.try_emplace(std::string(field.name), value.value_or(field.value));
  }
}

std::int64_t Draw::at_most(const char* key, std::int64_t drawn) const {
  const auto limit = supported.find(key);
  return limit ? std::min(drawn, limit->as<std::int64_t>()) : drawn;
}

int Draw::dim(int drawn) {
  if (given) {
    drawn = given->dims.front();
  } else if (const auto listed = supported.find("dim")) {
    drawn = std::ranges::min(listed->as<std::vector<int>>({1, kMaxDim}), {},
                             [&](int width) { return std::abs(width - drawn); });
  }
  choices.try_emplace("dim", Value::of(drawn));
  return drawn;
}

DType Draw::float_type(const char* key, DType drawn) {
  if (const auto name = pick(key)) drawn = parse_float_dtype(name->text(), name->place());
  choices.try_emplace(key, Value::of(drawn));
  return drawn;
}

DType Draw::integer_type(const char* key, DType drawn) {
  const DType type = choose(key, drawn);
  if (type == DType::int32 || type == DType::int64) return type;
  throw supported[key].error("must be int32 or int64");
}

DType Draw::index_type(DType drawn) {
  const DType type = integer_type("index_dtype", drawn);
  const auto is_long = [](Row id) { return id > std::numeric_limits<std::int32_t>::max(); };
  return given && std::ranges::any_of(given->batch.indices, is_long) ? DType::int64 : type;
}

int Draw::features(int drawn) {
  const auto count = given ? given->batch.shape.features() : at_most("max_tables", drawn);
  choices.try_emplace("features", Value::of(count));
  return static_cast<int>(count);
}

Row Draw::rows(int feature, Row drawn) const {
  return given ? given->rows_of(feature) : at_most("max_rows", drawn);
}

}  // namespace embsim
