#pragma once

// A setting is declared once, in its struct's list of fields. The command line, files, Python's
// keywords and types, JSON and the reference pages all follow from those lists, through
// `Value::read` and `Value::of`.

#include <algorithm>
#include <concepts>
#include <functional>
#include <span>
#include <type_traits>
#include <utility>

#include "core/base/text.h"
#include "core/base/value.h"
#include "core/names.h"

namespace embsim {

/// A struct that lists its fields with `fields_of`.
template <class T>
concept HasFields = requires(T& value) {
  fields_of(value);
};
template <class T>
concept IsOptional = std::same_as<T, std::optional<typename T::value_type>>;
template <class T>
concept IsVector = std::same_as<T, std::vector<typename T::value_type>>;
template <class T>
concept IsMap = requires {
  typename T::mapped_type;
};
template <class T>
concept IsPath = std::same_as<T, std::filesystem::path>;

/// The fields of a `T` with its defaults. They describe it, and must not be read into.
template <class T>
Fields sample_fields();

/// One member of a struct, under the name that users know it by.
struct Field {
  enum class Kind : std::uint8_t { flag, integer, number, text, path, object, map };

  /// Describes `member` under the name `key`, with `text` for its help. A member that can be
  /// assigned to can be read from input; anything else is only written. In `text`, write another
  /// option as `name` or `name=value` in backticks, which each front end spells its own way.
  template <class T>
  [[gnu::noinline]] Field(std::string_view key, T&& member, std::string_view text)
      : name(key), help(text), value(Value::of(member)) {
    describe<std::remove_cvref_t<T>>();
    if constexpr (std::is_lvalue_reference_v<T> && !std::is_const_v<std::remove_reference_t<T>>)
      read = [&member](const Value& given, const Bounds& limits) { given.read(member, limits); };
  }

  /// Describes a setting that is not one member. Its present value is `now`, and `set` takes a
  /// given one, as a `T` or as a `Value`.
  template <class T, class Set>
  static Field through(std::string_view key, const T& now, Set set, std::string_view text) {
    Field field(key, now, text);
    field.read = [set](const Value& given, const Bounds& limits) {
      if constexpr (std::invocable<Set, const Value&>) {
        set(given);
      } else {
        set(given.as<T>(limits));
      }
    };
    return field;
  }

  /// A list in a result, whose items have the fields that `fields(item, its number)` gives.
  template <class T, class FieldsOf>
  static Field each(std::string_view key, const std::vector<T>& items, FieldsOf fields,
                    std::string_view text) {
    std::vector<Value> values;
    values.reserve(items.size());
    for (const T& item : items) values.push_back(Value::of(fields(item, values.size())));
    Field field(key, std::as_const(values), text);
    field.members = [fields] { return fields(T{}, std::size_t{0}); };
    return field;
  }

  // Each of these functions returns the field with one more property.
  /// Allows only numbers from `least` to `most`.
  Field within(long double least, long double most = Bounds().most) &&;
  /// Allows only numbers above 0 and up to `most`.
  Field positive(long double most = std::numeric_limits<double>::max()) &&;
  /// Makes the field a size, which may be written as "20GiB".
  Field in_bytes() &&;
  /// Lists `names` as the field's choices.
  Field among(std::span<const std::string_view> names) &&;
  /// Sets the word that stands for the field's value in the help.
  Field called(std::string_view word) &&;
  /// Makes it an error to leave the field out.
  Field required() &&;
  /// Marks text that may name a file to read.
  Field may_be_path() &&;
  /// Marks the path of a file to write.
  Field output() &&;
  /// Leaves the field out of what is written, unless the condition holds.
  Field when(bool condition) &&;

  std::string_view name;
  std::string_view help;
  Value value;  ///< The member's value when the list was made; for options, the default.
  /// Sets the member; empty if it is only written.
  std::function<void(const Value&, const Bounds&)> read;

  Kind kind = Kind::object;
  int list_depth = 0;
  bool is_optional = false;
  std::vector<std::string_view> choices;
  /// Gives the fields of a member that is an object, for description only.
  std::function<Fields()> members;
  Bounds bounds;
  std::string_view placeholder;
  std::string_view group;  ///< A heading for the help.
  bool is_required = false;
  bool is_output = false;
  bool is_written = true;

 private:
  template <class T>
  void describe() {
    if constexpr (std::same_as<T, Fields>) {
      return;
    } else if constexpr (IsOptional<T> || IsVector<T>) {
      is_optional |= IsOptional<T>;
      list_depth += IsVector<T> ? 1 : 0;
      describe<typename T::value_type>();
    } else if constexpr (HasFields<T>) {
      members = sample_fields<T>;
    } else if constexpr (!std::same_as<T, Value>) {
      if constexpr (std::is_enum_v<T>) choices.assign(kNames<T>.begin(), kNames<T>.end());
      kind = std::same_as<T, bool>    ? Kind::flag
             : std::integral<T>       ? Kind::integer
             : std::floating_point<T> ? Kind::number
             : IsPath<T>              ? Kind::path
             : IsMap<T>               ? Kind::map
                                      : Kind::text;
    }
  }
};

template <class T>
Fields sample_fields() {
  T sample{};
  return fields_of(sample);
}

/// Joins two lists of fields.
Fields operator+(Fields first, const Fields& second);
/// Puts the fields under one heading of the help.
Fields in_group(std::string_view heading, Fields fields);
/// Returns the fields other than the named ones.
Fields without(Fields fields, const std::vector<std::string_view>& names);
/// Returns the named fields, in the order of `names`.
Fields only(const Fields& fields, const std::vector<std::string_view>& names);
/// Renames one field, for a list in which its own name would be ambiguous.
Fields renamed(Fields fields, std::string_view from, std::string_view to);
/// Adapts fields to a stored object, which may still have the field `name` under `key`, its name in
/// release 0.1.0.
Fields formerly(const Value& object, Fields fields, std::string_view name, std::string_view key);
/// The name of each field.
std::vector<std::string_view> names_of(const Fields& fields);

/// Reads those fields that the object has. Any key that is neither a field nor among `other_keys`
/// is an error.
void read_fields(const Value& object, const Fields& fields,
                 const std::vector<std::string_view>& other_keys = {});

/// Throws if the object has one of these fields, which would change nothing because of `reason`.
void refuse_fields(const Value& object, const Fields& fields, std::string_view reason);

/// Holds options that a program has set to the bounds of their fields.
void require_bounds(const Fields& fields);
template <HasFields Options>
void require_bounds(Options options) {
  require_bounds(fields_of(options));
}

/// The field of a result that says what was assumed or left out.
Field notes_field(const std::vector<std::string>& notes);
/// The field of a result that says why the result may mislead.
Field warnings_field(const std::vector<std::string>& warnings);

/// Turns empty text into no value, which a result writes as null.
inline std::optional<std::string> unless_empty(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

template <class T>
void Value::read(T& to, const Bounds& bounds) const {
  if constexpr (IsOptional<T>) {
    read(to ? *to : to.emplace(), bounds);
  } else if constexpr (IsVector<T>) {
    using Item = typename T::value_type;
    if (std::is_arithmetic_v<Item>) require_no_thousands();
    to.clear();
    for (const Value& item : items(/*whole=*/IsPath<Item>)) to.push_back(item.as<Item>(bounds));
  } else if constexpr (IsMap<T>) {
    for (const auto& [key, member] : entries()) {
      if (to.contains(key)) throw error(fmt::format("gives {} again", in_quotes(key)), "keep one");
      member.read(to[key], bounds);
    }
  } else if constexpr (HasFields<T>) {
    read_fields(*this, fields_of(to));
  } else if constexpr (std::is_enum_v<T>) {
    to = parse_name<T>(text(), place());
  } else if constexpr (std::same_as<T, bool>) {
    to = flag();
  } else if constexpr (std::integral<T>) {
    Bounds narrower = bounds;
    narrower.least = std::max<long double>(bounds.least, std::numeric_limits<T>::min());
    narrower.most = std::min<long double>(bounds.most, std::numeric_limits<T>::max());
    to = static_cast<T>(number(/*whole=*/true, narrower));
  } else if constexpr (std::floating_point<T>) {
    to = static_cast<T>(number(/*whole=*/false, bounds));
  } else {
    to = text();
  }
}

template <class T>
Value Value::of(const T& value) {
  if constexpr (std::same_as<T, Value>) {
    return value;
  } else if constexpr (std::same_as<T, Fields> || IsMap<T>) {
    std::vector<std::pair<std::string_view, Value>> members;
    for (const auto& member : value) {
      if constexpr (IsMap<T>) {
        members.emplace_back(member.first, of(member.second));
      } else if (member.is_written) {
        members.emplace_back(member.name, member.value);
      }
    }
    return of_object(members);
  } else if constexpr (IsOptional<T>) {
    return value ? of(*value) : Value();
  } else if constexpr (IsVector<T>) {
    std::vector<Value> items;
    items.reserve(value.size());
    for (const auto& item : value) items.push_back(of<typename T::value_type>(item));
    return of_list(items);
  } else if constexpr (HasFields<const T>) {
    return of(fields_of(value));
  } else if constexpr (HasFields<T>) {
    T copy = value;
    return of(fields_of(copy));
  } else if constexpr (std::is_enum_v<T>) {
    return of_text(name_of(value));
  } else if constexpr (std::same_as<T, bool>) {
    return of_flag(value);
  } else if constexpr (std::integral<T>) {
    return of_integer(value);
  } else if constexpr (std::floating_point<T>) {
    return of_number(value);
  } else if constexpr (IsPath<T>) {
    return of_text(value.native());
  } else {
    return of_text(value);
  }
}

}  // namespace embsim
