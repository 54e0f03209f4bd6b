#pragma once

#include <initializer_list>
#include <limits>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "core/names.h"
#include "embsim/error.h"
#include "embsim/table.h"

namespace embsim {

/// One object of the JSON that describes a stored file, and its place for messages.
class JsonFields {
 public:
  using Json = nlohmann::ordered_json;

  /// Every error is placed at or below `name`, and has the hint.
  static JsonFields parse(const std::string& text, const std::string& name, const char* hint);

  /// A misspelt key must not leave its setting at the default.
  void allow_keys(std::initializer_list<std::string_view> allowed) const;

  std::string text(const char* key) const { return get(key, &Json::is_string, "a string"); }
  std::string place_of(const char* key) const { return place_ + "." + key; }
  bool has(const char* key) const { return object_->contains(key); }
  /// All its members, which must be strings.
  std::map<std::string, std::string> texts() const {
    std::map<std::string, std::string> all;
    for (const auto& member : object_->items()) all[member.key()] = text(member.key().c_str());
    return all;
  }
  JsonFields object(const char* key) const;
  std::vector<JsonFields> objects(const char* key) const;

  template <class Int>
  Int integer(const char* key) const {
    const Json& value = get(key, &Json::is_number_unsigned, "a whole number");
    if (value.get<std::uint64_t>() > static_cast<std::uint64_t>(std::numeric_limits<Int>::max())) {
      throw Error(place_of(key), "is too large", hint_);
    }
    return value.get<Int>();
  }

  /// Overwrites the default in `value` if the key is there.
  template <class T>
  void optional(const char* key, T& value) const {
    if (!object_->contains(key)) return;
    if constexpr (std::is_same_v<T, bool>) {
      value = get(key, &Json::is_boolean, "true or false");
    } else if constexpr (std::is_enum_v<T>) {
      value = parse_name<T>(text(key), place_of(key));
    } else {
      value = integer<T>(key);
    }
  }

 private:
  JsonFields(std::shared_ptr<const Json> object, std::string place, const char* hint);

  const Json& get(const char* key, bool (Json::*is_right)() const, const char* kind) const;

  std::shared_ptr<const Json> object_;
  std::string place_;
  const char* hint_;
};

JsonFields::Json json_of(const TableSpec& table);
TableSpec table_from(const JsonFields& fields);

}  // namespace embsim
