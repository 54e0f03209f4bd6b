#pragma once

#include "check/cases/case_arrays.h"
#include "check/problem.h"

namespace embsim {

/// Reads and writes the inputs of a case from one description of them. A struct of inputs has a
/// function `describe(CaseIo& io)`, which names each key with its member:
///
///   io.required("linear_indices", ids);
///
/// Reading calls that function twice: first to list the keys, so that a misspelt one is refused
/// ahead of any other error, and then to fill the members in order. Writing calls it once. A call
/// that names a key returns the key's value only while members are filled, so what is done under
/// `if (const auto given = io.required(...))` is done only on input.
class CaseIo {
 public:
  /// Reads the inputs from an object of a case. `inputs` holds the defaults.
  template <class Inputs>
  static Inputs read(const Value& object, Inputs inputs = {}) {
    CaseIo io(Pass::list, object);
    inputs.describe(io);
    object.allow_keys(io.keys_);
    io.pass_ = Pass::fill;
    inputs.describe(io);
    return inputs;
  }

  template <class Inputs>
  static CaseInputs write(Inputs inputs) {
    CaseIo io(Pass::write, Value::of(Fields()));
    inputs.describe(io);
    return std::move(io.written_);
  }

  /// How a member is read unless its description names another reader. A `HostArray` is a flat
  /// array of integers, and a list of structs has objects with the keys that they describe.
  template <class T>
  static T by_type(const Value& value) {
    if constexpr (std::same_as<T, HostArray>) {
      return read_integers(value, 1);
    } else if constexpr (std::same_as<T, std::vector<std::int64_t>>) {
      return read_integers(value, 1).integers();
    } else if constexpr (IsVector<T>) {
      T list;
      for (const Value& item : value.items()) list.push_back(read<typename T::value_type>(item));
      return list;
    } else {
      return value.as<T>();
    }
  }

  /// A reader for lists that must have an element.
  template <class T>
  static T nonempty(const Value& value) {
    T list = by_type<T>(value);
    if (list.empty()) throw value.error("is empty");
    return list;
  }

  template <class T>
  using Reader = std::type_identity_t<T (*)(const Value&)>;

  /// A key that a case may leave out. Unless `is_written`, a setting counts as a default, and an
  /// array as absent.
  template <class T>
  std::optional<Value> optional(const char* key, T& member, bool is_written = true,
                                Reader<T> reader = by_type<T>) {
    std::optional<Value> given = find(key);
    if (given) member = reader(*given);
    if (is_written || std::is_scalar_v<T>) put(key, member, !is_written);
    return given;
  }

  /// A key that a case must have.
  template <class T>
  std::optional<Value> required(const char* key, T& member, Reader<T> reader = by_type<T>) {
    std::optional<Value> given = require(key);
    if (given) member = reader(*given);
    put(key, member);
    return given;
  }

  /// Optional keys from a struct's own list of fields, each a number, a name or a flag.
  void settings(const Fields& fields, bool are_written = true) {
    for (const Field& field : fields) {
      if (const auto given = find(field.name)) field.read(*given, field.bounds);
      put_setting(std::string(field.name), field, !are_written);
    }
  }

  // The functions below serve keys that stand for no single member.

  bool writes() const { return pass_ == Pass::write; }
  /// The object that is being read, or an empty one while writing.
  const Value& object() const { return object_; }
  /// Allows the key, and returns its value if members are being filled and the case has it.
  std::optional<Value> find(std::string_view key) {
    if (pass_ == Pass::list) keys_.push_back(key);
    return pass_ == Pass::fill ? object_.find(key) : std::nullopt;
  }
  /// Allows the key, and returns its value if members are being filled. The case must have it.
  std::optional<Value> require(std::string_view key) {
    return pass_ == Pass::fill ? object_[key] : find(key);
  }

  /// Writes a value under a path such as "tables[0]". Nothing happens while reading.
  template <class T>
  void put(const std::string& path, const T& value, bool is_default = false) {
    if (!writes()) return;
    if constexpr (requires { &T::describe; }) {
      for (CaseInput& member : write(value)) {
        member.path.insert(0, path + ".");
        written_.push_back(std::move(member));
      }
    } else if constexpr (std::is_enum_v<T>) {
      written_.push_back({path, std::string(name_of(value)), is_default});
    } else if constexpr (std::integral<T> && !std::same_as<T, bool>) {
      written_.push_back({path, static_cast<std::int64_t>(value), is_default});
    } else if constexpr (!IsVector<T>) {
      written_.push_back({path, value, is_default});
    } else if constexpr (std::is_arithmetic_v<typename T::value_type>) {
      written_.push_back({path, HostArray(value), is_default});
    } else {
      for (std::size_t i = 0; i < value.size(); ++i) put(fmt::format("{}[{}]", path, i), value[i]);
    }
  }
  /// Writes a setting that is a number, a name or a flag.
  void put_setting(const std::string& path, const Field& field, bool is_default) {
    if (!writes()) return;
    if (field.kind == Field::Kind::flag) put(path, field.value.as<bool>(), is_default);
    if (field.kind == Field::Kind::integer) put(path, field.value.as<std::int64_t>(), is_default);
    if (field.kind == Field::Kind::number) put(path, field.value.as<double>(), is_default);
    if (field.kind == Field::Kind::text) put(path, field.value.text(), is_default);
  }

 private:
  enum class Pass : std::uint8_t { list, fill, write };

  CaseIo(Pass pass, Value object) : pass_(pass), object_(std::move(object)) {}

  Pass pass_;
  Value object_;
  std::vector<std::string_view> keys_;
  CaseInputs written_;
};

}  // namespace embsim
