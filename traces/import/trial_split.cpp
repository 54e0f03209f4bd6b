#include <absl/strings/ascii.h>

#include <algorithm>
#include <functional>
#include <map>

#include "traces/import/cells.h"
#include "traces/import/dialect.h"

namespace embsim {
namespace {

using Cells = std::vector<std::string>;

constexpr std::size_t kSampledRows = 200;

/// A title may be padded to the table's width with empty cells.
bool is_lone_cell(const Cells& cells) {
  return cells.size() > 1 && std::ranges::count(cells, "") == std::ssize(cells) - 1;
}

/// What SQL shells print below a header.
bool is_rule(std::string_view cell) {
  return cell.size() > 1 && cell.find_first_not_of("-+=| ") == std::string_view::npos;
}

std::size_t filled_width(const Cells& cells) {
  return cells.rend() -
         std::find_if_not(cells.rbegin(), cells.rend(), std::mem_fn(&std::string::empty));
}

}  // namespace

bool TrialSplit::Row::has_value() const { return std::ranges::any_of(cells, cells::is_moment); }

TrialSplit::TrialSplit(const TextBlock& block, const Syntax& syntax, const std::string& name)
    : delimiter(syntax.delimiter) {
  RowSplitter splitter(block, syntax, name);
  try {
    while (rows.size() < kSampledRows && splitter.next_row()) {
      if (rows.size() != 1 || !std::ranges::all_of(splitter.fields(), is_rule)) {
        rows.push_back({{splitter.fields().begin(), splitter.fields().end()}, 0, 0});
      }
      rows.back().next_byte = splitter.next_byte();
      rows.back().next_line = splitter.next_line();
    }
  } catch (const Error& error) {
    failure = error;  // The block may end within a quoted field, or this is not the delimiter.
  }
  even_out();
  std::map<std::size_t, int> rows_of_width;
  for (const Row& row : rows) {
    if (++rows_of_width[row.cells.size()] >= rows_of_width[width]) width = row.cells.size();
  }
  const auto is_title = [&](const Row& row) {
    return row.cells.size() != width || (width > 3 && is_lone_cell(row.cells) && !row.has_value());
  };
  top = std::ranges::find_if_not(rows, is_title) - rows.begin();
}

/// Drops delimiters that end only some rows, and makes room in R's header for its row numbers.
void TrialSplit::even_out() {
  // A header in a comment may explain a column in brackets, as in "op [read:0, write:1]".
  for (Row& row : rows) {
    for (std::size_t c = 0; row.cells.front().starts_with('#') && c + 1 < row.cells.size();) {
      const auto last = [&](const char* marks) { return row.cells[c].find_last_of(marks) + 1; };
      if (last("[(") <= last("])")) {
        ++c;
        continue;
      }
      row.cells[c] += delimiter + row.cells[c + 1];
      row.cells.erase(row.cells.begin() + static_cast<std::ptrdiff_t>(c) + 1);
    }
  }
  std::size_t filled = 0;
  for (const Row& row : rows) filled = std::max(filled, filled_width(row.cells));
  const auto is_just_full = [&](const Row& row) { return row.cells.size() == filled; };
  if (std::ranges::any_of(rows, is_just_full)) {
    for (Row& row : rows) row.cells.resize(std::min(row.cells.size(), filled));
  }
  if (rows.size() > 2 && rows[0].cells.size() + 1 == filled && !rows[0].has_value() &&
      rows[0].cells.size() > 1 && rows[1].cells.front() == "1" && rows[2].cells.front() == "2") {
    rows[0].cells.insert(rows[0].cells.begin(), "");
  }
}

bool TrialSplit::is_steady_from(std::size_t first) const {
  if (first >= rows.size()) return false;
  const auto is_alike = [&](const Row& row) {
    return row.cells.size() == rows[first].cells.size();
  };
  return nearly_all(std::count_if(rows.begin() + first, rows.end(), is_alike), rows.size() - first);
}

bool TrialSplit::splits() const {
  const auto is_data = [](const Row& row) {
    return cells::as_number(row.cells.front()).has_value();
  };
  return width > 1 && top <= kMostTitleRows && is_steady_from(top) &&
         (top == 0 || top + 1 < rows.size()) &&
         std::none_of(rows.begin(), rows.begin() + top, is_data);
}

std::optional<std::size_t> TrialSplit::find_header() const {
  std::optional<std::size_t> found;
  for (std::size_t r = top; r < std::min(rows.size(), kMostTitleRows); ++r) {
    const bool may_lead =
        r == top || is_lone_cell(rows[r - 1].cells) || rows[r - 1].cells.size() != width;
    // With one column, a title is as wide as the header.
    const bool says_id = std::ranges::any_of(rows[r].cells, names_ids);
    if ((found ? says_id && width == 1 : may_lead || says_id) && is_header(r)) found = r;
    if (rows[r].cells.size() == width && rows[r].has_value()) break;
  }
  return found;
}

/// By the look of the cells below it.
bool TrialSplit::is_name(std::size_t row, std::size_t column) const {
  const std::string& cell = rows[row].cells[column];
  if (names_ids(cell)) return true;
  std::vector<std::string_view> items;
  const bool is_code =
      2 * std::ranges::count_if(cell, absl::ascii_isdigit) > std::ssize(cell) && cell.size() > 3;
  if (cell.empty() || is_code || cells::is_moment(cell) || cells::says_missing(cell) ||
      cells::as_list(cell, items) != cells::List::none) {
    return false;
  }
  std::size_t below = 0;
  std::size_t unlike = 0;
  for (std::size_t r = row + 1; r < rows.size(); ++r) {
    if (column >= rows[r].cells.size() || rows[r].cells[column].empty()) continue;
    const std::string& other = rows[r].cells[column];
    const bool numeric = cells::is_moment(other) || cells::as_hex(other) ||
                         cells::says_missing(other) ||
                         cells::as_list(other, items) != cells::List::none;
    // A name such as C1 is a hex number too.
    const bool stands_out = !cells::as_hex(cell) || other.size() > 2 * cell.size() ||
                            (width > 1 && cells::is_moment(other));
    ++below;
    unlike += numeric && stands_out ? 1 : 0;
  }
  return nearly_all(unlike, below);
}

bool TrialSplit::is_header(std::size_t row) const {
  if (rows[row].cells.size() != width || is_lone_cell(rows[row].cells)) return false;
  std::int64_t names = 0;
  for (std::size_t c = 0; c < width; ++c) names += is_name(row, c) ? 1 : 0;
  return names > std::ranges::count_if(rows[row].cells, cells::is_moment);
}

}  // namespace embsim
