#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embsim/error.h"
#include "traces/import/cells.h"
#include "traces/import/import_plan.h"

// How a cell is read depends on its whole column. An import guesses from the first rows, takes note
// of every cell as it reads, and starts again if those statistics say that it guessed wrong.

namespace embsim {

/// The stable hash of an id that is not a 64-bit number: FNV-1a over its bytes, then fmix64.
RawId hash_id(std::string_view text);

/// How one table's ids are spelt. The whole column decides, because "10" is ten among decimals,
/// sixteen among hex ids, and a word among words.
struct IdSpelling {
  enum class Kind : std::uint8_t { decimal, hex, text };
  enum class Lists : std::uint8_t { none, barred, any };

  struct Id {
    RawId value;
    bool hashed;
  };
  /// Reads one id. Gives nothing for a word such as NA among numbers.
  std::optional<Id> read(std::string_view item) const;

  Kind kind = Kind::decimal;
  Lists lists = Lists::none;    ///< The cells that are split into items.
  bool clashing_signs = false;  ///< Some ids are negative, and others would wrap to those.

  bool operator==(const IdSpelling&) const = default;
};

/// How many cells of a column are of some sort, and the first of them.
struct Occurrences {
  explicit operator bool() const { return count > 0; }
  /// Counts a cell. `where()` gives its place, and is called only for the first cell.
  template <class Where>
  void add(std::string_view text, const Where& where) {
    if (count++ == 0) *this = {1, std::string(text), where()};
  }
  void merge(const Occurrences& later) {
    if (count > 0) count += later.count;
    if (count == 0 && later) *this = later;
  }

  std::int64_t count = 0;
  std::string cell{};
  std::string place{};
};

/// What a table's cells have shown. Blocks are counted apart, and merged in the file's order.
struct IdStats {
  using Place = std::function<std::string()>;

  /// Says what kind of list the cell could be, with its items.
  cells::List see_cell(std::string_view cell, std::vector<std::string_view>& parts,
                       const Place& place);
  /// Takes note of a cell that is not split, or an item of one that is.
  void see_item(std::string_view item, const Place& place);
  /// Takes note of an item of a typed string, which must not become the same id as another.
  void see_string(std::string_view item);
  void merge(const IdStats& later);

  /// The spelling that the cells call for. Criteo's eight digits are hex even without a letter.
  IdSpelling spelling(bool criteo) const;
  /// Whether every id is a decimal in [0, 2^62), and so can be its own row.
  bool fits_identity() const { return !not_decimal && !negative && largest < (1ULL << 62); }

  std::int64_t items = 0;  ///< The number of items, without those such as NA.
  std::int64_t items_of_eight = 0;
  std::uint64_t largest = 0;  ///< The largest decimal, or all ones if that overflows.
  bool negative = false;
  /// The items of each sort. `pointed` ones are like 1.234, and `rounded` like 9007199254740993.0.
  Occurrences not_hex{}, not_decimal{}, pointed{}, missing{}, scientific{}, rounded{};
  /// The cells of each sort. `compounds` are `words` that hold a separator.
  Occurrences lists{}, barred{}, grouped{}, codes{}, compounds{}, words{};

  enum Trait : std::uint8_t { padded = 1, upper_case = 2, lower_case = 4, decorated = 8 };
  unsigned traits = 0;       ///< The `Trait`s that any typed string has shown.
  std::uint64_t widths = 0;  ///< A bit for each length of a string. Integers have the lowest.
};

/// What a column of times or sort keys has shown, by `cells::TimeSpelling`.
using TimeStats = std::array<Occurrences, cells::other + 1>;

/// What some rows have shown of all the columns that are read.
struct ColumnStats {
  explicit ColumnStats(const ImportPlan& plan) : tables(plan.tables.size()) {}
  void merge(const ColumnStats& later);

  std::int64_t rows = 0;
  std::int64_t empty_rows = 0;
  std::vector<IdStats> tables;
  TimeStats timestamps, sort_keys;
  Occurrences empty_bag_keys;
  std::optional<int> dense_features;  ///< The number of dense values in the first row.
  /// The first error that stands only if the inferred schema does.
  std::optional<Error> fault;
};

/// All that the statistics decide about how cells are read.
struct InferredSchema {
  InferredSchema(const ImportPlan& plan, const ColumnStats& stats);

  TraceSchema schema;
  std::vector<IdSpelling> spellings;  ///< How each table's ids are spelt.
  bool timestamps_day_first;
  bool sort_keys_day_first;
  bool sorts_text;

  bool operator==(const InferredSchema&) const = default;
};

/// Throws where the statistics of the whole input show that to be ambiguous or damaged. Adds a note
/// on whatever may surprise the user.
void review(const ImportPlan& plan, const ColumnStats& stats, std::vector<std::string>& notes);

}  // namespace embsim
