#include "traces/import/dialect.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <span>
#include <tuple>

#include "core/base/text.h"
#include "traces/import/cells.h"

// The first rows are split at each delimiter in turn. The header is looked for in all these trials:
// by the names that the user wants, then by names of ids, and last by the shape of the rows.

namespace embsim {
namespace {

using Cells = std::vector<std::string>;

constexpr std::size_t kSampledRows = 200;
constexpr std::size_t kMostTitleRows = 50;

/// Whether some cell is a number or a date.
bool has_value(const Cells& row) { return std::ranges::any_of(row, cells::is_time); }

/// Whether all cells but one are empty, as in a title that is padded to the table's width.
bool is_lone_cell(const Cells& row) {
  return row.size() > 1 && std::ranges::count(row, "") == std::ssize(row) - 1;
}

/// Whether the cell is part of the line that SQL shells print below a header.
bool is_rule(std::string_view cell) {
  return cell.size() > 1 && cell.find_first_not_of("-+=| ") == std::string_view::npos;
}

/// A header in a comment may explain a column in brackets, as in "op [read:0, write:1]".
void rejoin_brackets(Cells& row, const std::string& delimiter) {
  for (auto cell = row.begin(); row.front().starts_with('#') && cell + 1 != row.end();) {
    if (cell->find_last_of("[(") + 1 <= cell->find_last_of("])") + 1) {
      ++cell;
    } else {
      *cell += delimiter + cell[1];
      row.erase(cell + 1);
    }
  }
}

/// Drops delimiters that end only some rows, and makes room in R's header for its row numbers.
void even_out(std::vector<Cells>& rows) {
  std::size_t filled = 0;
  for (const Cells& row : rows) {
    for (std::size_t c = filled; c < row.size(); ++c) filled = row[c].empty() ? filled : c + 1;
  }
  if (std::ranges::count(rows, filled, &Cells::size) > 0) {
    for (Cells& row : rows) row.resize(std::min(row.size(), filled));
  }
  if (rows.size() > 2 && rows[0].size() + 1 == filled && !has_value(rows[0]) &&
      rows[0].size() > 1 && rows[1].front() == "1" && rows[2].front() == "2")
    rows[0].insert(rows[0].begin(), "");
}

/// The first rows of a file as one delimiter would split them, and what they look like then.
struct TrialSplit {
  TrialSplit(const TextBlock& block, const Syntax& syntax, const std::string& name)
      : delimiter(syntax.delimiter) {
    try {
      for (RowSplitter splitter(block, syntax, name);
           rows.size() < kSampledRows && splitter.next_row();) {
        if (rows.size() != 1 || !std::ranges::all_of(splitter.fields(), is_rule))
          rejoin_brackets(rows.emplace_back(splitter.fields().begin(), splitter.fields().end()),
                          delimiter);
        ends[rows.size() - 1] = {splitter.next_byte(), splitter.next_line()};
      }
    } catch (const Error& error) {
      failure = error;  // The block may end within a quoted field, or this is not the delimiter.
    }
    even_out(rows);
    std::map<std::size_t, int> rows_of_width;
    for (const Cells& row : rows) {
      if (++rows_of_width[row.size()] >= rows_of_width[width]) width = row.size();
    }
    const auto is_title = [&](const Cells& row) {
      return row.size() != width || (width > 3 && is_lone_cell(row) && !has_value(row));
    };
    top = std::ranges::find_if_not(rows, is_title) - rows.begin();
  }

  /// Whether the rows from `first` on are as wide as that row, but for a stray one.
  bool is_steady_from(std::size_t first) const {
    if (first >= rows.size()) return false;
    const auto below = std::span(rows).subspan(first);
    return nearly_all(std::ranges::count(below, rows[first].size(), &Cells::size), below.size());
  }

  /// Whether the delimiter makes a table of the file, below a title at most.
  bool splits() const {
    const auto is_data = [](const Cells& row) { return cells::as_number(row.front()).has_value(); };
    return width > 1 && top <= kMostTitleRows && is_steady_from(top) &&
           (top == 0 || top + 1 < rows.size()) &&
           std::none_of(rows.begin(), rows.begin() + top, is_data);
  }

  /// Whether a cell names its column, by its own look and that of the cells below it.
  bool is_name(std::size_t row, std::size_t column) const {
    const auto is_data = [](const std::string& text) {
      std::vector<std::string_view> items;
      return cells::is_time(text) || cells::says_missing(text) ||
             cells::as_list(text, items) != cells::List::none;
    };
    const std::string& cell = rows[row][column];
    if (names_ids(cell)) return true;
    const bool is_code =
        2 * std::ranges::count_if(cell, absl::ascii_isdigit) > std::ssize(cell) && cell.size() > 3;
    if (cell.empty() || is_code || is_data(cell)) return false;
    std::size_t below = 0;
    std::size_t unlike = 0;
    for (std::size_t r = row + 1; r < rows.size(); ++r) {
      if (column >= rows[r].size() || rows[r][column].empty()) continue;
      const std::string& other = rows[r][column];
      // A name such as C1 is a hex number too.
      const bool stands_out = !cells::as_hex(cell) || other.size() > 2 * cell.size() ||
                              (width > 1 && cells::is_time(other));
      ++below;
      unlike += (is_data(other) || cells::as_hex(other)) && stands_out ? 1 : 0;
    }
    return nearly_all(unlike, below);
  }

  bool is_header(std::size_t row) const {
    if (rows[row].size() != width || is_lone_cell(rows[row])) return false;
    std::int64_t names = 0;
    for (std::size_t c = 0; c < width; ++c) names += is_name(row, c) ? 1 : 0;
    return names > std::ranges::count_if(rows[row], cells::is_time);
  }

  /// Looks above the first value for a row that is unlike those below it.
  std::optional<std::size_t> find_header() const {
    std::optional<std::size_t> found;
    for (std::size_t r = top; r < std::min(rows.size(), kMostTitleRows); ++r) {
      const bool may_lead = r == top || is_lone_cell(rows[r - 1]) || rows[r - 1].size() != width;
      // With one column, a title is as wide as the header.
      const bool says_id = std::ranges::any_of(rows[r], names_ids);
      if ((found ? says_id && width == 1 : may_lead || says_id) && is_header(r)) found = r;
      if (rows[r].size() == width && has_value(rows[r])) break;
    }
    return found;
  }

  std::string delimiter;
  std::vector<Cells> rows;
  /// The byte and the line that follow each row.
  std::array<std::pair<std::size_t, std::int64_t>, kSampledRows> ends{};
  std::optional<Error> failure;  ///< Why there are no more rows.
  std::size_t width = 0;         ///< The commonest number of cells in a row.
  std::size_t top = 0;           ///< The first row of that width that is no title.
};

/// The last trial has no delimiter, unless the user has given one.
using Trials = std::vector<TrialSplit>;

struct Choice {
  const TrialSplit* trial;
  std::size_t top;  ///< The header, or else the first row of data.
  bool has_header;
  bool is_guess = false;  ///< Whether `has_header` is uncertain.
};

/// How many of a row's cells name ids, if it is a row of words right above values; and otherwise 0.
std::int64_t id_names_in(const TrialSplit& trial, std::size_t r) {
  const std::vector<Cells>& rows = trial.rows;
  const bool fits = rows[r].size() > 1 && !has_value(rows[r]) && r + 1 < rows.size() &&
                    has_value(rows[r + 1]) && trial.is_steady_from(r);
  return fits ? std::ranges::count_if(rows[r], names_ids) : 0;
}

/// The first row with the most of the `wanted` names, or else with the most names of ids.
std::optional<Choice> choose_by_names(const Trials& trials, const Cells& wanted) {
  std::set<std::string> names;
  for (const std::string& name : wanted) {
    if (!name.empty() && !cells::as_decimal(name))
      names.insert(absl::AsciiStrToLower(absl::StripAsciiWhitespace(name)));
  }
  std::optional<Choice> best;
  std::pair<std::size_t, std::int64_t> highest;
  for (const TrialSplit& trial : trials) {
    for (std::size_t r = 0; r < std::min(trial.rows.size(), kMostTitleRows); ++r) {
      std::set<std::string> found;
      for (const std::string& cell : trial.rows[r]) {
        const std::string name = absl::AsciiStrToLower(cell.substr(cell.starts_with("# ") ? 2 : 0));
        if (names.contains(name)) found.insert(name);
      }
      const std::pair score(found.size(),
                            found.empty() ? id_names_in(trial, r) : trial.is_steady_from(r));
      if (score <= highest) continue;
      highest = score;
      best = {&trial, r, true};
    }
  }
  return best;
}

/// Whether the file is a table with damaged rows, which must be refused, and not one column of
/// lists or words.
bool is_damaged_table(const TrialSplit& trial, const TrialSplit& lines) {
  if (trial.delimiter.empty() || lines.rows.empty()) return false;
  const auto is_own_name = [](const std::string& cell) {
    return names_ids(cell) && cell.size() > 3;
  };
  if (!trial.rows.empty() && trial.rows[0].size() > 1 &&
      std::ranges::any_of(trial.rows[0], is_own_name))
    return true;
  std::size_t delimited = 0;
  std::size_t lists = 0;
  std::vector<std::string_view> items;
  for (const Cells& line : lines.rows) {
    delimited += absl::StrContains(line[0], trial.delimiter) ? 1 : 0;
    lists += cells::as_list(line[0], items) != cells::List::none ? 1 : 0;
  }
  return trial.delimiter != " " && nearly_all(delimited, lines.rows.size()) &&
         (lists < lines.rows.size() ||
          (trial.width > 1 && trial.rows.size() > 9 && trial.is_steady_from(1)));
}

/// Tabs and "::" are never part of a cell, and spaces often are. Between the others, only the
/// header can decide.
const TrialSplit& choose_delimiter(const Trials& trials, const std::string& name) {
  const TrialSplit* best = nullptr;
  for (const TrialSplit& trial : trials) {
    if (!trial.splits() || (best != nullptr && trial.delimiter == " ")) continue;
    if (best == nullptr || (trial.top < best->top && trial.find_header() && !best->find_header())) {
      best = &trial;
    } else if (trial.top == best->top && best->delimiter != "\t" && best->delimiter != "::") {
      throw Error(name,
                  fmt::format("its rows could be split at {} or at {}", in_quotes(best->delimiter),
                              in_quotes(trial.delimiter)),
                  "choose one with `delimiter`");
    }
  }
  if (best != nullptr) return *best;
  const auto damaged = std::ranges::find_if(
      trials, [&](const TrialSplit& trial) { return is_damaged_table(trial, trials.back()); });
  return damaged == trials.end() ? trials.back() : *damaged;
}

/// pandas names columns 0, 1, 2 and so on unless it is told otherwise.
bool counts_from_zero(std::span<const std::string> cells) {
  for (std::size_t c = 0; c < cells.size(); ++c) {
    if (cells[c] != std::to_string(c)) return false;
  }
  return !cells.empty();
}

Choice choose_by_shape(const Trials& trials, std::optional<bool> header, const std::string& name) {
  const TrialSplit& trial = choose_delimiter(trials, name);
  if (trial.rows.empty())
    throw trial.failure.value_or(Error(name, "is empty", "check that the file is whole"));
  const std::size_t below_title = trial.splits() ? trial.top : 0;
  const std::size_t top = header == false ? below_title : trial.find_header().value_or(below_title);
  if (header) return {&trial, top, *header};

  const Cells& cells = trial.rows[top];
  if (cells[0].empty() && counts_from_zero(std::span(cells).subspan(1)))
    return {&trial, top, true, true};
  if (cells.size() > 2 && counts_from_zero(cells)) {
    throw Error(name, "its first row counts from 0, and could be a header or data",
                "pass `header=yes` or `header=no`");
  }
  if (trial.find_header()) return {&trial, top, true, std::ranges::none_of(cells, names_ids)};
  const auto is_hex = [](const std::string& cell) { return cells::as_hex(cell).has_value(); };
  return {&trial, top, false, !has_value(cells) && std::ranges::none_of(cells, is_hex)};
}

}  // namespace

Dialect detect_dialect(const Input& input, const ImportOptions& options, const Cells& wanted) {
  const TextBlock block = TextBlocks(input).next();
  if (block.text.starts_with("```"))
    throw Error(input.name + ":1", "is a Markdown fence, and no row",
                "remove that line, and the one that closes it");
  Cells delimiters{"\t", "::", ",", ";", "|", " ", ""};
  if (options.format == "tsv") delimiters = {"\t"};
  if (options.format == "lines") delimiters = {""};
  if (options.delimiter) delimiters = {*options.delimiter};
  Trials trials;
  for (const std::string& delimiter : delimiters)
    trials.emplace_back(block, Syntax{delimiter, options.quotes != false}, input.name);
  // A stray quotation mark in the first rows must be reported, and not hide the tabs.
  if (trials[0].delimiter == "\t" && trials[0].failure && trials[0].rows.size() < 3)
    trials[0] = TrialSplit(block, Syntax{"\t"}, input.name);

  const auto named = options.header == false ? std::nullopt : choose_by_names(trials, wanted);
  const Choice choice = named ? *named : choose_by_shape(trials, options.header, input.name);

  const std::vector<Cells>& rows = choice.trial->rows;
  const Cells& top = rows[choice.top];
  Dialect dialect{.syntax = {choice.trial->delimiter, options.quotes != false},
                  .width = top.size()};
  dialect.trusts_quotes = options.quotes.has_value();
  if (choice.has_header) dialect.header = top;
  if (choice.has_header && top[0].starts_with("# ")) dialect.header[0].erase(0, 2);
  const std::size_t first = choice.top + (choice.has_header ? 1 : 0);
  if (first > 0) std::tie(dialect.first_byte, dialect.first_line) = choice.trial->ends[first - 1];
  dialect.samples.resize(dialect.width);
  for (const Cells& row : std::span(rows).subspan(first)) {
    for (std::size_t c = 0; c < std::min(row.size(), dialect.width); ++c)
      dialect.samples[c].push_back(row[c]);
  }
  if (choice.top > 0) {
    dialect.notes.push_back(fmt::format("{}: skipped {} above the {}", input.name,
                                        pluralize(static_cast<std::int64_t>(choice.top), "line"),
                                        choice.has_header ? "header" : "data"));
  }
  if (choice.is_guess) {
    dialect.notes.push_back(fmt::format("{}: the row {} is read as {}; `header={}` overrules that",
                                        input.name, in_quotes(joined(top)),
                                        choice.has_header ? "the header" : "data",
                                        choice.has_header ? "no" : "yes"));
  }
  // With one column, a single comma is more likely damage than a list.
  const auto has_comma = [](const std::string& cell) { return absl::StrContains(cell, ','); };
  if (dialect.width == 1 && trials.size() > 1 && !options.list_separator && choice.has_header &&
      std::ranges::count_if(dialect.samples[0], has_comma) == 1)
    dialect.syntax.delimiter = ",";
  return dialect;
}

}  // namespace embsim
