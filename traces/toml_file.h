#pragma once

#include <toml++/toml.h>

#include <filesystem>
#include <string>
#include <vector>

#include "core/names.h"
#include "embsim/error.h"

// Reading users' TOML files, with errors that name the line.

namespace embsim {

/// `hint` says where such a file is shown.
toml::table read_toml(const std::filesystem::path& path, const char* hint);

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

}  // namespace embsim
