#pragma once

#include <toml++/toml.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/names.h"
#include "embsim/error.h"

// Reading users' TOML files, with errors that name the line.

namespace embsim {

/// `hint` says where such a file is shown.
toml::table read_toml(const std::filesystem::path& path, const char* hint);

/// The same for text that stands for a file of that name.
toml::table parse_toml(std::string_view text, const std::string& name, const char* hint);

std::string place_of(const toml::source_region& source);

/// The value of one key.
class Setting {
 public:
  Setting(std::string_view key, const toml::node& value);

  const std::string& place() const { return place_; }

  std::string text() const;
  std::vector<std::string> texts() const;
  bool flag() const;
  double number() const;
  /// From 0 to 10^12.
  double amount() const;
  std::int64_t integer(std::int64_t least, std::int64_t most) const;
  std::vector<std::int64_t> integers(std::int64_t least, std::int64_t most) const;

  template <class Enum>
  Enum choice() const {
    return parse_name<Enum>(text(), place_);
  }

 private:
  std::int64_t integer_of(const toml::node& node, std::int64_t least, std::int64_t most) const;

  const toml::node& value_;
  std::string place_;
};

std::optional<Setting> find(const toml::table& table, std::string_view key);
/// Throws if it is not there.
Setting require(const toml::table& table, std::string_view key, const char* hint);
void require_keys(const toml::table& table, std::initializer_list<std::string_view> allowed);
/// Throws if the file states another version.
void require_version(const toml::table& root, std::int64_t version);
/// The tables in the list under that key, if there is one.
std::vector<const toml::table*> tables_in(const toml::table& table, std::string_view key,
                                          const char* hint);

/// A file's text that is part of the library.
struct BuiltInFile {
  std::string_view name;
  std::string_view text;
};

/// The text of the built-in file of that name, or else of the file at that path. Errors blame
/// `option`.
std::string built_in_or_file(const std::string& name, std::span<const BuiltInFile> built_in,
                             const std::string& option);

}  // namespace embsim
