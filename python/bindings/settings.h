#pragma once

#include <nanobind/stl/function.h>
#include <nanobind/stl/string.h>

#include <concepts>
#include <filesystem>
#include <optional>
#include <vector>

#include "core/base/fields.h"
#include "python/bindings/bindings.h"

// Python's values as the library's. A struct is a dict, whose absent keys keep their defaults.

namespace embsim::python {

/// Overwrites `value`, or throws an error that blames `place`.
template <class T>
void convert(nb::handle from, const std::string& place, T& value);

class Settings {
 public:
  /// With an empty `place`, the keys are a function's arguments.
  explicit Settings(nb::handle dict, std::string place = {});

  /// None if it is absent.
  nb::object operator[](const char* key) const { return dict_.attr("get")(key); }

  template <class T>
  Settings& read(const char* key, T& value) {
    if (const nb::object given = (*this)[key]; !given.is_none())
      convert(given, place_of(key), value);
    return *this;
  }

  template <class T>
  T get(const char* key) {
    T value{};
    convert((*this)[key], place_of(key), value);
    return value;
  }

  /// Throws at any other key.
  void allow_keys(const std::vector<std::string_view>& allowed) const;

  std::string place_of(const std::string& key) const {
    return place_.empty() ? key : place_ + "." + key;
  }

 private:
  nb::dict dict_;
  std::string place_;
};

/// Takes None, flags, numbers, text, paths, and dicts, lists and arrays of those.
Value value_of(nb::handle given, Value::Origin origin);

nb::object to_python(const Value& value);
nb::object to_python(TableSpec table);

[[noreturn]] void refuse(nb::handle value, const std::string& place, std::string_view wanted);
/// Of any sequence, array or tensor.
nb::list items_of(nb::handle sequence, const std::string& place);
/// A function that gives the time as any number. A fraction is rounded down.
std::function<std::int64_t()> clock_of(nb::handle function, const std::string& place);
std::filesystem::path path_of(nb::handle path, const std::string& place);

template <class T>
void convert(nb::handle from, const std::string& place, T& value) {
  if constexpr (std::is_enum_v<T>) {
    std::string name;
    convert(from, place, name);
    value = parse_name<T>(name, place);
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    value = path_of(from, place);
  } else if constexpr (std::is_same_v<T, std::function<std::int64_t()>>) {
    value = clock_of(from, place);
  } else if constexpr (HasFields<T>) {
    value_of(from, {place}).read(value);
  } else if constexpr (requires { value.has_value(); }) {
    convert(from, place, value.emplace());
  } else if constexpr (requires { value.emplace_back(); }) {
    value.clear();
    for (const nb::handle item : items_of(from, place)) {
      const std::string at = fmt::format("{}[{}]", place, value.size());
      convert(item, at, value.emplace_back());
    }
  } else if (!nb::try_cast(from, value) || (std::integral<T> && PyFloat_Check(from.ptr()))) {
    refuse(from, place,
           std::is_same_v<T, bool>  ? "True or False"
           : std::integral<T>       ? "a whole number within range"
           : std::floating_point<T> ? "a number"
                                    : "a string");
  }
}

}  // namespace embsim::python
