#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "embsim/error.h"
#include "embsim/fields.h"

namespace embsim {

using Json = nlohmann::ordered_json;

/// The numbers that a setting may have. A `long double` holds every 64-bit integer exactly.
struct Bounds {
  long double least = -std::numeric_limits<long double>::infinity();
  long double most = std::numeric_limits<long double>::infinity();
  bool excludes_least = false;
  bool is_size = false;  ///< The number counts bytes, and may be written as "20GiB".
};

/// A value from a file, the command line or Python, which knows its place for error messages.
/// Whatever its source, it is held as JSON. Copies share the whole document.
class Value {
 public:
  /// Where a document came from, which decides how its values are read and its errors are worded.
  struct Origin {
    std::string name{};  ///< Where the places of its values start.
    std::string hint{};  ///< Where to read about the format.
    /// Options as people type them: a number may be text, and a list one value or text with commas.
    bool is_typed = false;
    std::filesystem::path folder{};  ///< Where the files that it names are.
  };

  Value();
  Value(Json json, Origin origin);
  /// Parses JSON, and refuses a key that is given twice.
  static Value parse_json(std::string_view text, Origin origin);
  /// Parses TOML. The places of the resulting values name their lines.
  static Value parse_toml(std::string_view text, Origin origin);
  /// Parses a TOML file. `hint` says where the file's format is described.
  static Value read_toml(const std::filesystem::path& path, const char* hint);
  /// Converts anything that a field can hold to a value. A struct becomes an object with its
  /// fields.
  template <class T>
  static Value of(const T& value);

  const Json& json() const { return *json_; }
  const Origin& origin() const { return document_->origin; }
  /// Where this value stands in its document, for an error message.
  std::string place() const;
  /// An error at this value's place. Without a `hint`, it has the origin's.
  Error error(const std::string& cause, const std::string& hint = {}) const;

  bool is_null() const;
  bool is_object() const;
  bool is_text() const;

  // For objects. A key whose value is null counts as absent.
  std::vector<std::string> keys() const;
  bool has(std::string_view key) const { return find(key).has_value(); }
  std::optional<Value> find(std::string_view key) const;
  Value operator[](std::string_view key) const;
  /// Throws at any other key, so that a misspelt one cannot leave its setting at the default.
  void allow_keys(const std::vector<std::string_view>& allowed) const;
  /// Throws if a file states a version after this one.
  void require_version(std::int64_t latest) const;

  /// The elements of a list. Typed text is split at its commas, unless it is `whole`.
  std::vector<Value> items(bool whole = false) const;
  /// The elements of the list under a key, or none if the key is absent.
  std::vector<Value> items_of(std::string_view key) const;

  /// The members of an object. Typed text may list them as "a=1,b=2", or if it is `whole` name one.
  std::vector<std::pair<std::string, Value>> entries(bool whole = false) const;

  /// Reads this value into a number, text, an enumeration, a struct with fields, or an optional,
  /// vector or map of those. The definition is in fields.h.
  template <class T>
  void read(T& to, const Bounds& bounds = {}) const;
  /// Reads this value as a new `T`.
  template <class T>
  T as(const Bounds& bounds = {}) const {
    T value{};
    read(value, bounds);
    return value;
  }
  /// Overwrites the default in `to` if this object has the key.
  template <class T>
  void read_key(std::string_view key, T& to, const Bounds& bounds = {}) const {
    if (const auto given = find(key)) given->read(to, bounds);
  }
  /// The value as text. Throws if the value is of another kind.
  std::string text() const;
  /// The value as it would be typed.
  std::string spelling() const;

 private:
  struct Document {
    Origin origin;
    std::map<const Json*, int> lines{};  ///< For TOML.
  };

  static Value of_flag(bool flag);
  static Value of_integer(long double integer);
  static Value of_number(double number);
  static Value of_number(float number);
  static Value of_text(std::string_view text);
  static Value of_list(const std::vector<Value>& items);
  static Value of_object(const std::vector<std::pair<std::string_view, Value>>& members);

  Value child(const Json& json, std::string path) const;
  Value single() const;
  bool flag() const;
  long double number(bool whole, const Bounds& bounds) const;
  void require_no_thousands() const;

  std::shared_ptr<const Json> json_;
  std::shared_ptr<const Document> document_;
  std::string path_;
};

/// Writes a value as indented JSON. Bytes that are not UTF-8, as a path may have, are replaced.
std::string dump(const Value& value);

/// Quotes and escapes text as a TOML string.
std::string toml_string(const std::string& text);

}  // namespace embsim
