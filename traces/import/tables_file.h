#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "embsim/table.h"

namespace embsim {

/// What the user has said about a table, before its ids have been seen.
struct TableSettings {
  TableSpec spec;               ///< Its `rows` is 0 unless given, and its `ids` is not yet decided.
  std::optional<IdMode> ids{};  ///< If given.
  std::vector<std::string> columns{};
};

/// Reads the `[[table]]` entries of a TOML file. What an entry leaves out comes from `defaults`,
/// and by default a table reads the column of its own name.
std::vector<TableSettings> read_tables_file(const std::filesystem::path& path,
                                            const TableSettings& defaults);

}  // namespace embsim
