#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "embsim/trace_import.h"
#include "traces/import/byte_source.h"

namespace embsim {

class Converter;

/// A column that an import reads, and what for.
struct Field {
  enum class Role : std::uint8_t { ids, dense, label, timestamp, bag_key, sort_key, weights };

  Role role;
  std::string column;
};

/// What a file holds, as far as its start shows.
struct Layout {
  std::string format;
  std::string description;
  std::vector<std::string> columns{};
  /// What to read unless the user says otherwise.
  std::vector<Field> defaults{};
  std::vector<std::string> notes{};
  /// Why a column is not among the defaults, although its name suggests a role.
  std::vector<std::pair<Field::Role, std::string>> passed_over{};

  bool criteo = false;  ///< Its ids are hashes, and in text eight hex digits.
  bool prunes = false;  ///< -1 is a pruned id.

  /// The position of the column with this name; failing that, with it in another case; failing
  /// that, with this number from 1.
  std::optional<std::size_t> find(const std::string& name, const std::string& place) const;
  /// The same, but it throws if there is none.
  std::size_t require(const std::string& name, const std::string& place) const;
  /// For a message.
  std::string column_names() const;

  /// Chooses the defaults by the columns' names. `sample(c)` gives some cells of a column.
  void guess_roles(const std::function<std::vector<std::string>(std::size_t)>& sample);
};

/// Such as id, item_id, aid, userId or item_id_list.
bool names_ids(std::string_view column);

/// Some rows that have been read, but not yet parsed.
struct Block {
  std::function<void(Converter&)> parse{};  ///< Empty at the end. Any thread may call it, once.
  double share_read = 1;
};

/// One file of some format, or one set of arrays.
struct Source {
  std::string name;
  Layout layout;
  /// Starts from the top. Each call of the result reads the next block. Fields of ids come first.
  std::function<std::function<Block()>(const std::vector<Field>&)> open{};
};

/// The formats that need Python's libraries. The Python package fills these in.
struct PythonFormats {
  std::function<Source(const Input&)> open_parquet;
  /// Gives .npz archives with the same arrays.
  std::function<std::vector<Input>(const std::vector<Input>&)> convert_torch;
};
PythonFormats& python_formats();

/// Detects each file's format, unless the options name one.
std::vector<Source> open_sources(const ImportOptions& options,
                                 const std::vector<std::string>& wanted);

// Each of these is a file in formats/, which open_sources calls. `wanted` are columns that the user
// has named.
Source open_delimited(const Input& input, const ImportOptions& options,
                      const std::vector<std::string>& wanted);
Source open_json_lines(const Input& input);
Source open_oracle_general(const Input& input);
bool looks_like_oracle_general(std::string_view start);
std::vector<Source> open_arrays(const std::vector<Input>& inputs, const ImportOptions& options);

}  // namespace embsim
