#include "traces/import/dialect.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "core/text.h"
#include "traces/import/cells.h"
#include "traces/import/moments.h"
#include "traces/import/row_splitter.h"
#include "traces/import/source.h"

namespace embsim {
namespace {

constexpr std::size_t kSampledRows = 200;
constexpr std::size_t kMostTitleRows = 50;

bool is_value(const std::string& cell) { return parse_moment(cell, false).has_value(); }

bool nearly_all(std::size_t part, std::size_t whole) { return whole > 0 && 10 * part >= 9 * whole; }

/// The first rows, as one delimiter would split them.
struct Trial {
  struct Row {
    std::vector<std::string> cells;
    std::size_t next_byte;
    std::int64_t next_line;

    /// A title may be padded to the table's width with empty cells.
    bool is_lone_cell() const {
      return cells.size() > 1 && std::ranges::count(cells, "") == std::ssize(cells) - 1;
    }
  };

  Trial(const TextBlock& block, std::string between, const std::string& name)
      : delimiter(std::move(between)) {
    RowSplitter splitter(block, delimiter, name);
    try {
      while (rows.size() < kSampledRows && splitter.next_row()) {
        rows.push_back({{splitter.fields().begin(), splitter.fields().end()},
                        splitter.next_byte(),
                        splitter.next_line()});
      }
    } catch (const Error& error) {
      failure = error;  // The block may end within a quoted field, or this is not the delimiter.
    }
    std::map<std::size_t, int> rows_of_width;
    for (const Row& row : rows) {
      if (++rows_of_width[row.cells.size()] >= rows_of_width[width]) width = row.cells.size();
    }
    while (top < rows.size() && rows[top].cells.size() != width) ++top;
  }

  /// Whether the rows from this one on are as wide as it is, but for a stray one.
  bool is_steady_from(std::size_t first) const {
    if (first >= rows.size()) return false;
    const auto alike = std::count_if(rows.begin() + first, rows.end(), [&](const Row& row) {
      return row.cells.size() == rows[first].cells.size();
    });
    return nearly_all(alike, rows.size() - first);
  }

  /// Whether it makes a table of the file, below a title at most.
  bool splits() const {
    const auto is_data = [](const Row& row) {
      return cells::as_number(row.cells.front()).has_value();
    };
    return width > 1 && top <= kMostTitleRows && is_steady_from(top) &&
           (top == 0 || top + 1 < rows.size()) &&
           std::none_of(rows.begin(), rows.begin() + top, is_data);
  }

  std::size_t first_of_table() const { return splits() ? top : 0; }

  /// Whether the cell is a name by the look of those below it.
  bool is_name(std::size_t row, std::size_t column) const {
    const std::string& cell = rows[row].cells[column];
    if (cell.empty() || is_value(cell) || cells::says_missing(cell)) return false;
    std::size_t below = 0;
    std::size_t unlike = 0;
    std::vector<std::string_view> items;
    for (std::size_t r = row + 1; r < rows.size(); ++r) {
      if (column >= rows[r].cells.size() || rows[r].cells[column].empty()) continue;
      const std::string& other = rows[r].cells[column];
      const bool numeric = is_value(other) || cells::as_hex(other) || cells::says_missing(other) ||
                           cells::as_list(other, items) != cells::List::none;
      ++below;
      unlike += numeric && (!cells::as_hex(cell) || other.size() > 2 * cell.size() ||
                            (width > 1 && is_value(other)))
                    ? 1
                    : 0;
    }
    return names_ids(cell) ||
           (nearly_all(unlike, below) && cells::as_list(cell, items) == cells::List::none);
  }

  bool is_header(std::size_t row) const {
    if (rows[row].cells.size() != width || rows[row].is_lone_cell()) return false;
    std::int64_t names = 0;
    for (std::size_t c = 0; c < width; ++c) names += is_name(row, c) ? 1 : 0;
    return names > std::ranges::count_if(rows[row].cells, is_value);
  }

  /// Above the first number, the last row that names ids, or else the first that is a header.
  std::optional<std::size_t> find_header() const {
    std::optional<std::size_t> found;
    for (std::size_t r = top; r < std::min(rows.size(), kMostTitleRows); ++r) {
      const bool may_lead =
          r == top || rows[r - 1].is_lone_cell() || rows[r - 1].cells.size() != width;
      const bool says_id = std::ranges::any_of(rows[r].cells, names_ids);
      if ((found ? says_id && width == 1 : may_lead || says_id) && is_header(r)) found = r;
      if (rows[r].cells.size() == width && std::ranges::any_of(rows[r].cells, is_value)) break;
    }
    return found;
  }

  std::string delimiter;
  std::vector<Row> rows;
  std::optional<Error> failure;
  std::size_t width = 0;  ///< The commonest.
  std::size_t top = 0;    ///< The first row of that width.
};

struct Choice {
  const Trial* trial = nullptr;
  bool has_header = false;
  std::size_t header = 0;
};

Choice choose_by_names(const std::vector<Trial>& trials, const std::vector<std::string>& wanted) {
  Choice best;
  std::tuple<std::int64_t, bool> best_score{0, true};
  for (const Trial& trial : trials) {
    for (std::size_t r = 0; r < std::min(trial.rows.size(), kMostTitleRows); ++r) {
      const auto is_there = [&](const std::string& name) {
        return !cells::as_decimal(name) &&
               std::ranges::any_of(trial.rows[r].cells, [&](const std::string& cell) {
                 return absl::EqualsIgnoreCase(cell, absl::StripAsciiWhitespace(name));
               });
      };
      const std::tuple score{std::ranges::count_if(wanted, is_there), trial.is_steady_from(r)};
      if (score <= best_score) continue;
      best_score = score;
      best = {&trial, true, r};
    }
  }
  return best;
}

/// Tabs and "::" are never part of a cell, and spaces often are. Between the others, only the
/// header can decide.
const Trial& choose_by_shape(const std::vector<Trial>& trials, const std::string& name) {
  const Trial* best = nullptr;
  for (const Trial& trial : trials) {
    if (!trial.splits() || (best != nullptr && trial.delimiter == " ")) continue;
    if (best == nullptr || (trial.top < best->top && trial.find_header() && !best->find_header())) {
      best = &trial;
    } else if (trial.top == best->top && best->delimiter != "\t" && best->delimiter != "::") {
      throw Error(name,
                  formatted("its rows could be split at {} or at {}", in_quotes(best->delimiter),
                            in_quotes(trial.delimiter)),
                  "choose one with --delimiter");
    }
  }
  if (best != nullptr) return *best;
  // A header still tells the delimiter if the rows below it are damaged.
  for (const Trial& trial : trials) {
    if (trial.rows.empty() || trial.delimiter == " ") continue;
    const std::vector<std::string>& cells = trial.rows[0].cells;
    if (cells.size() > 1 && trial.width > 1 && !std::ranges::any_of(cells, is_value) &&
        trial.delimiter != "|")
      return trial;
  }
  return trials.back();
}

/// pandas names columns 0, 1, 2 and so on unless it is told otherwise.
bool counts_columns(const std::vector<std::string>& cells) {
  for (std::size_t c = 0; c < cells.size(); ++c) {
    if (cells[c] != std::to_string(c)) return false;
  }
  return cells.size() > 2;
}

}  // namespace

std::vector<std::string> Dialect::sample(std::size_t column) const {
  std::vector<std::string> cells;
  for (const auto& row : first_rows) {
    if (column < row.size()) cells.push_back(row[column]);
  }
  return cells;
}

std::string Dialect::description() const {
  const std::string between = delimiter == "\t"  ? "tabs"
                              : delimiter == " " ? "spaces"
                                                 : in_quotes(delimiter);
  return formatted("{} and {} header", width == 1 ? "one column" : between + " between fields",
                   header.empty() ? "no" : "a");
}

Dialect detect_dialect(const Input& input, const ImportOptions& options,
                       const std::vector<std::string>& wanted) {
  const TextBlock block = TextBlocks(input, std::nullopt).next();
  std::vector<std::string> delimiters{"\t", "::", ",", ";", "|", " ", ""};
  if (options.format == "tsv") delimiters = {"\t"};
  if (options.format == "lines") delimiters = {""};
  if (options.delimiter) delimiters = {*options.delimiter};
  std::vector<Trial> trials;
  for (const std::string& delimiter : delimiters) trials.emplace_back(block, delimiter, input.name);

  Choice choice = options.header == false ? Choice() : choose_by_names(trials, wanted);
  if (choice.trial == nullptr) {
    const Trial& trial = choose_by_shape(trials, input.name);
    const std::optional<std::size_t> header = trial.find_header();
    choice = {&trial, options.header.value_or(header.has_value()),
              header.value_or(trial.first_of_table())};
  }
  const Trial& trial = *choice.trial;
  if (trial.rows.empty())
    throw trial.failure.value_or(Error(input.name, "is empty", "check that the file is whole"));

  const std::size_t top = choice.has_header ? choice.header : trial.first_of_table();
  const std::size_t first = top + (choice.has_header ? 1 : 0);
  Dialect dialect{.delimiter = trial.delimiter,
                  .width = trial.rows[top].cells.size(),
                  .title_rows = static_cast<std::int64_t>(top)};
  if (choice.has_header) dialect.header = trial.rows[top].cells;
  if (first > 0) {
    dialect.first_byte = trial.rows[first - 1].next_byte;
    dialect.first_line = trial.rows[first - 1].next_line;
  }
  for (std::size_t r = first; r < trial.rows.size(); ++r)
    dialect.first_rows.push_back(trial.rows[r].cells);
  if (!options.header && !choice.has_header && counts_columns(dialect.first_rows.front())) {
    throw Error(input.name, "its first row counts from 0, and could be a header or data",
                "pass --header yes or --header no");
  }
  // With one column, a comma that no quotes protect is more likely damage than a list.
  if (dialect.width == 1 && choice.has_header && !options.delimiter && options.format != "lines" &&
      !options.list_separator &&
      std::ranges::count_if(dialect.sample(0), [](const std::string& cell) {
        return absl::StrContains(cell, ',');
      }) == 1) {
    dialect.delimiter = ",";
  }
  return dialect;
}

}  // namespace embsim
