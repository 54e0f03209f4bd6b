#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "embsim/trace_import.h"
#include "traces/byte_source.h"

namespace embsim {

class Converter;

/// The most columns of a file. docs/how-to/importing.md states this and the other limits.
inline constexpr std::int64_t kMostColumns = 1 << 16;

/// A column that an import reads, and what for.
struct KeptColumn {
  enum class Role : std::uint8_t { ids, dense, label, timestamp, bag_key, sort_key };

  Role role;
  std::string column;
};

/// What a file holds, as far as its start shows.
struct Layout {
  std::string format;
  std::string description;
  std::vector<std::string> columns{};
  std::vector<KeptColumn> defaults{};  ///< What to read unless the user says otherwise.
  std::vector<std::string> notes{};
  std::vector<std::string> sequences{};  ///< The columns that are known to have spaces between ids.

  bool hashes = false;    ///< The ids are no row numbers, whatever their size.
  bool criteo = false;    ///< Eight digits are hex, even without a letter.
  bool prunes = false;    ///< -1 is a pruned id.
  bool weighted = false;  ///< Each id has a weight.

  /// The position of the column with this name; failing that, with it in another case; failing
  /// that, with this number from 1.
  std::optional<std::size_t> find(const std::string& name, const std::string& place) const;
  /// Finds each field's column, and throws if one is missing.
  std::vector<std::size_t> require(const std::vector<KeptColumn>& fields,
                                   const std::string& place) const;
  /// Chooses the defaults by the columns' names. `sample(c)` gives some cells of a column.
  void guess_roles(const std::function<std::vector<std::string>(std::size_t)>& sample);

  mutable std::multimap<std::string, std::size_t> by_lower_case{};  ///< `find` fills this index.
};

/// Whether a column's name is like id, item_id, userId or item_id-list.
bool names_ids(std::string_view column);
/// The first few of the names in quotation marks, for a message.
std::string some_of(std::vector<std::string> columns);

/// Some rows that have been read, but not yet parsed. A block without `parse` ends its source.
struct Block {
  std::function<void(Converter&)> parse{};  ///< Any thread may call this, once.
  double share_read = 1;
};

/// One file of some format, or one set of arrays.
struct Source {
  std::string name;
  Layout layout;
  /// Opens these columns, ids first, from the top. Each call of the result reads the next block.
  std::function<std::function<Block()>(const std::vector<KeptColumn>&)> open{};
};

/// The files of one import, and the columns that the user has named.
struct Request {
  const ImportOptions& options;
  std::vector<std::string> wanted;
  std::string format{};
  std::vector<Input> inputs{};
};

/// Opens the options' files, and detects their format unless the options name one.
std::vector<Source> open_sources(Request request);

std::vector<std::string_view> format_names();

}  // namespace embsim
