#pragma once

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/host_array.h"
#include "core/names.h"
#include "embsim/error.h"

namespace embsim {

/// A value in a case file, which knows its place for messages. Any array may be written as nested
/// lists, or as the path of a .npy file relative to the case.
class CaseValue {
 public:
  /// The whole file. Besides JSON it takes Python's NaN and Infinity.
  static CaseValue parse(const std::string& text, std::filesystem::path folder);

  const std::string& place() const { return place_; }
  Error error(const std::string& cause) const;

  CaseValue operator[](const std::string& key) const;
  std::optional<CaseValue> find(const std::string& key) const;
  /// Throws if this object has any other key, which would be a misspelling.
  void allow_keys(std::initializer_list<std::string_view> allowed) const;
  std::vector<std::string> keys() const;
  std::vector<CaseValue> items() const;

  bool is_null() const;
  bool is_object() const;
  std::string text() const;
  std::int64_t integer() const;
  float number() const { return floats(0).number(0); }
  bool boolean() const;

  /// An integer in the type's range, a double, a bool, or the name of an enumeration's value.
  template <class T>
  T as() const {
    if constexpr (std::is_enum_v<T>) {
      return parse_name<T>(text(), place_);
    } else if constexpr (std::is_same_v<T, bool>) {
      return boolean();
    } else if constexpr (std::is_same_v<T, double>) {
      return real();
    } else {
      if (!std::in_range<T>(integer())) throw error("is out of range");
      return static_cast<T>(integer());
    }
  }
  /// Overwrites the default in `setting` if this object has the key.
  template <class T>
  void optional(const std::string& key, T& setting) const {
    if (const auto given = find(key)) setting = given->as<T>();
  }

  /// Rectangular arrays with this many dimensions, if given. Inline numbers are fp32 or int64.
  HostArray floats(std::optional<std::size_t> dimensions) const;
  HostArray integers(std::size_t dimensions) const;
  /// A list of arrays of integers, which may differ in length.
  std::vector<std::vector<std::int64_t>> integer_rows() const;
  /// All integers end to end, however they are nested.
  HostArray all_integers() const { return flattened(false); }

 private:
  CaseValue(std::shared_ptr<const nlohmann::json> value, std::string place,
            std::filesystem::path folder);
  CaseValue child(const nlohmann::json& value, std::string place) const;
  double real() const;
  HostArray flattened(bool as_floats) const;
  HostArray rectangular(bool as_floats, std::optional<std::size_t> dimensions) const;
  HostArray load(bool as_floats) const;
  void append_to(std::vector<float>& numbers, std::vector<std::int64_t>& whole_numbers,
                 bool as_floats) const;
  void require_shape(const std::vector<std::int64_t>& shape, std::size_t depth) const;

  std::shared_ptr<const nlohmann::json> value_;
  std::string place_;
  std::filesystem::path folder_;
};

}  // namespace embsim
