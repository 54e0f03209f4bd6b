#pragma once

#include <absl/strings/str_split.h>

#include <charconv>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/text.h"
#include "core/names.h"
#include "embsim/error.h"
#include "embsim/trace_import.h"

namespace embsim::cli {

/// How the program that runs a command reads the formats that the library cannot.
using OpenForeign = decltype(ImportOptions::open_foreign);

struct Option {
  std::string name;   ///< Without the dashes; "output,o" also gives it a letter.
  std::string value;  ///< What the help calls its value. Empty for a flag.
  std::string help;
};

struct OptionGroup {
  std::string title;
  std::vector<Option> options;
};

std::string help_for(const std::vector<OptionGroup>& groups);

/// Throws if the commas in an option's value may lie between thousands, as in 1,024.
void require_list_of_numbers(const std::string& option, const std::string& value);

/// A command's options and files, as typed.
class Arguments {
 public:
  Arguments(const std::string& command, const std::vector<OptionGroup>& groups,
            const std::vector<std::string>& words);

  OpenForeign open_foreign;

  const std::vector<std::string>& files() const { return files_; }
  /// For a command whose first file is of another kind than the rest.
  Arguments after_first_file() const {
    Arguments rest = *this;
    rest.files_.erase(rest.files_.begin());
    return rest;
  }
  Arguments without(std::initializer_list<const char*> options) const {
    Arguments rest = *this;
    for (const char* option : options) rest.values_.erase(option);
    return rest;
  }
  bool has(const std::string& option) const { return values_.contains(option); }

  /// The value of an option that may be given once.
  template <class T = std::string>
  std::optional<T> find(const std::string& option) const {
    if (!has(option)) return std::nullopt;
    if (all(option).size() > 1) throw Error("--" + option, "is given twice", "give it once");
    return convert<T>(option, all(option).front());
  }

  /// Overwrites the default in `value`, if the option is given.
  template <class T>
  void read(const std::string& option, T& value) const {
    value = find<T>(option).value_or(value);
  }
  template <class T>
  void read(const std::string& option, std::optional<T>& value) const {
    if (has(option)) value = find<T>(option);
  }

  /// The values of every occurrence of an option.
  std::vector<std::string> all(const std::string& option) const {
    return has(option) ? values_.at(option) : std::vector<std::string>();
  }

  /// The same, each split at its commas.
  template <class T = std::string>
  std::vector<T> list(const std::string& option) const {
    std::vector<T> items;
    for (const std::string& value : all(option)) {
      if constexpr (std::is_arithmetic_v<T>) require_list_of_numbers(option, value);
      for (const absl::string_view item : absl::StrSplit(value, ','))
        items.push_back(convert<T>(option, std::string(item)));
    }
    return items;
  }

  /// One value, or part of one.
  template <class T>
  static T convert(const std::string& option, const std::string& text) {
    if (text.empty())
      throw Error("--" + option, "has an empty value", "give it one, or leave it out");
    if constexpr (std::is_same_v<T, std::string>) {
      return text;
    } else if constexpr (std::is_enum_v<T>) {
      return parse_name<T>(text, "--" + option);
    } else {
      T number{};
      const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
      if (problem == std::errc() && end == text.data() + text.size()) return number;
      if (problem == std::errc::result_out_of_range) {
        throw Error("--" + option, in_quotes(text) + " is out of range", "give a smaller number");
      }
      throw Error(
          "--" + option, in_quotes(text) + " is not a number of the right kind",
          std::is_floating_point_v<T> ? "write it as in 0.25" : "write it in digits, as in 1000");
    }
  }

 private:
  std::vector<std::string> files_;
  std::map<std::string, std::vector<std::string>> values_;
};

}  // namespace embsim::cli
