#include "traces/import/dialect.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <set>
#include <span>

#include "core/base/text.h"
#include "traces/import/cells.h"

namespace embsim {
namespace {

using Cells = std::vector<std::string>;
/// The last has no delimiter, unless the user has given one.
using Trials = std::vector<TrialSplit>;

struct Choice {
  const TrialSplit* trial = nullptr;
  std::size_t top = 0;  ///< The header, or else the first row of data.
  bool has_header = false;
  bool is_guess = false;  ///< Of whether it has one.
};

/// The first row with the highest score, if that is above the default.
template <class Score>
Choice best_header(const Trials& trials, const Score& score_of) {
  Choice best;
  decltype(score_of(trials.front(), 0)) highest{};
  for (const TrialSplit& trial : trials) {
    for (std::size_t r = 0; r < std::min(trial.rows.size(), TrialSplit::kMostTitleRows); ++r) {
      const auto score = score_of(trial, r);
      if (score <= highest) continue;
      highest = score;
      best = {&trial, r, true};
    }
  }
  return best;
}

Choice choose_by_wanted_names(const Trials& trials, const Cells& wanted) {
  std::set<std::string> names;
  for (const std::string& name : wanted) {
    if (!name.empty() && !cells::as_decimal(name))
      names.insert(absl::AsciiStrToLower(absl::StripAsciiWhitespace(name)));
  }
  return best_header(trials, [&](const TrialSplit& trial, std::size_t r) {
    std::set<std::string> found;
    for (const std::string& cell : trial.rows[r].cells) {
      const std::string name = absl::AsciiStrToLower(cell.substr(cell.starts_with("# ") ? 2 : 0));
      if (names.contains(name)) found.insert(name);
    }
    return std::pair(found.size(), !found.empty() && trial.is_steady_from(r));
  });
}

/// A row of words, some of which name ids, right above values.
Choice choose_by_id_names(const Trials& trials) {
  return best_header(trials, [](const TrialSplit& trial, std::size_t r) {
    const Cells& cells = trial.rows[r].cells;
    const bool fits = cells.size() > 1 && !trial.rows[r].has_value() && r + 1 < trial.rows.size() &&
                      trial.rows[r + 1].has_value() && trial.is_steady_from(r);
    return fits ? std::ranges::count_if(cells, names_ids) : 0;
  });
}

/// Whether it is a table with damaged rows, which must be refused, and not one column of lists or
/// words.
bool is_damaged_table(const TrialSplit& trial, const TrialSplit& lines) {
  if (trial.delimiter.empty() || lines.rows.empty()) return false;
  if (!trial.rows.empty() && trial.rows[0].cells.size() > 1) {
    const auto is_own_name = [](const std::string& cell) {
      return names_ids(cell) && cell.size() > 3;
    };
    if (std::ranges::any_of(trial.rows[0].cells, is_own_name)) return true;
  }
  std::size_t delimited = 0;
  std::size_t lists = 0;
  std::vector<std::string_view> items;
  for (const TrialSplit::Row& line : lines.rows) {
    delimited += absl::StrContains(line.cells[0], trial.delimiter) ? 1 : 0;
    lists += cells::as_list(line.cells[0], items) != cells::List::none ? 1 : 0;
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
  const std::size_t top = header == false ? trial.first_of_table()
                                          : trial.find_header().value_or(trial.first_of_table());
  if (header) return {&trial, top, *header};

  const Cells& cells = trial.rows[top].cells;
  if (cells[0].empty() && counts_from_zero(std::span(cells).subspan(1)))
    return {&trial, top, true, true};
  if (cells.size() > 2 && counts_from_zero(cells)) {
    throw Error(name, "its first row counts from 0, and could be a header or data",
                "pass `header=yes` or `header=no`");
  }
  if (trial.find_header()) return {&trial, top, true, std::ranges::none_of(cells, names_ids)};
  const auto is_hex = [](const std::string& cell) { return cells::as_hex(cell).has_value(); };
  return {&trial, top, false, !trial.rows[top].has_value() && std::ranges::none_of(cells, is_hex)};
}

}  // namespace

Cells Dialect::sample(std::size_t column) const {
  Cells cells;
  for (const Cells& row : first_rows) {
    if (column < row.size()) cells.push_back(row[column]);
  }
  return cells;
}

Dialect detect_dialect(const Input& input, const ImportOptions& options, const Cells& wanted) {
  const TextBlock block = TextBlocks(input).next();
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

  Choice choice;
  if (options.header != false) choice = choose_by_wanted_names(trials, wanted);
  if (options.header != false && choice.trial == nullptr) choice = choose_by_id_names(trials);
  if (choice.trial == nullptr) choice = choose_by_shape(trials, options.header, input.name);

  const std::vector<TrialSplit::Row>& rows = choice.trial->rows;
  const Cells& top = rows[choice.top].cells;
  Dialect dialect{{choice.trial->delimiter, options.quotes != false},
                  choice.has_header ? top : Cells(),
                  top.size()};
  if (choice.has_header && top[0].starts_with("# ")) dialect.header[0] = top[0].substr(2);
  const std::size_t first = choice.top + (choice.has_header ? 1 : 0);
  if (first > 0) {
    dialect.first_byte = rows[first - 1].next_byte;
    dialect.first_line = rows[first - 1].next_line;
  }
  for (std::size_t r = first; r < rows.size(); ++r) dialect.first_rows.push_back(rows[r].cells);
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
      std::ranges::count_if(dialect.sample(0), has_comma) == 1) {
    dialect.syntax.delimiter = ",";
  }
  return dialect;
}

}  // namespace embsim
