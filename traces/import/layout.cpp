#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>

#include "core/text.h"
#include "embsim/error.h"
#include "traces/import/cells.h"
#include "traces/import/moments.h"
#include "traces/import/source.h"

namespace embsim {
namespace {

/// In lower case: "id" of item_id and of userId, and "date" of InvoiceDate.
std::string last_word(std::string_view column) {
  std::size_t first = column.size();
  while (first > 0 && absl::ascii_isalpha(column[first - 1])) {
    --first;
    if (first > 0 && absl::ascii_isupper(column[first]) && absl::ascii_islower(column[first - 1]))
      break;
  }
  return absl::AsciiStrToLower(std::string(column.substr(first)));
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

}  // namespace

bool names_ids(std::string_view column) {
  if (column.size() > 5 && last_word(column) == "list") {  // As Merlin's item_id-list.
    column.remove_suffix(4);
    if (!absl::ascii_isalnum(column.back())) column.remove_suffix(1);
  }
  return is_among(last_word(column),
                  {"id", "ids", "aid", "aids", "iid", "uid", "userid", "itemid", "movieid"});
}

std::optional<std::size_t> Layout::find(const std::string& name, const std::string& place) const {
  const std::string bare(absl::StripAsciiWhitespace(name));
  for (const bool exact : {true, false}) {
    const auto matches = [&](const std::string& title) {
      return exact ? title == bare : absl::EqualsIgnoreCase(title, bare);
    };
    const auto count = std::ranges::count_if(columns, matches);
    if (count == 1) return std::ranges::find_if(columns, matches) - columns.begin();
    if (count > 1) {
      throw Error(place, fmt::format("has {} columns named {}", count, in_quotes(name)),
                  "rename all but one of them, or give the column's number, from 1");
    }
  }
  const std::uint64_t number = cells::value_of(bare, 10).value_or(0);
  if (std::to_string(number) == bare && number >= 1 && number <= columns.size()) return number - 1;
  return std::nullopt;
}

std::size_t Layout::require(const std::string& name, const std::string& place) const {
  if (const auto position = find(name, place)) return *position;
  throw Error(place, fmt::format("has no column {}", in_quotes(name)),
              fmt::format("read as {}, it has {}", description, column_names()));
}

std::string Layout::column_names() const {
  constexpr std::size_t kShown = 50;
  std::vector<std::string> names;
  for (std::size_t c = 0; c < std::min(columns.size(), kShown); ++c)
    names.push_back(in_quotes(columns[c]));
  return joined(names) + (columns.size() > kShown ? ", ..." : "");
}

void Layout::guess_roles(const std::function<std::vector<std::string>(std::size_t)>& sample) {
  using enum Field::Role;
  const auto add_first = [&](Field::Role role, const char* option, const auto& named,
                             const auto& fits) {
    for (std::size_t c = 0; c < columns.size(); ++c) {
      if (!named(absl::AsciiStrToLower(columns[c]), last_word(columns[c]))) continue;
      const std::vector<std::string> cells = sample(c);
      const auto odd = std::ranges::find_if_not(cells, fits);
      if (odd == cells.end()) return defaults.push_back({role, columns[c]});
      passed_over.push_back(
          {role, fmt::format("column {} is not kept, since it has {}; {} would say where",
                             in_quotes(columns[c]), in_quotes(*odd), option)});
    }
  };
  for (const std::string& column : columns) {
    // Such as CUSTOMERID, but not "paid" or "invalid".
    const std::string word = last_word(column);
    const bool run_together = word.size() > 5 && word.ends_with("id") && !word.ends_with("aid") &&
                              !word.ends_with("valid") &&
                              !is_among(word, {"android", "hybrid", "liquid"});
    if (columns.size() == 1 || names_ids(column) || run_together) defaults.push_back({ids, column});
  }
  if (columns.size() == 1) return;
  add_first(
      label, "--label",
      [](const std::string& name, const std::string& /*word*/) {
        return is_among(name, {"label", "click", "rating"});
      },
      [](const std::string& cell) { return cells::as_measure(cell, true).has_value(); });
  add_first(
      timestamp, "--timestamp",
      [](const std::string& name, const std::string& word) {
        return word == "ts" || word.ends_with("timestamp") || word.ends_with("datetime") ||
               (word.ends_with("date") && !is_among(word, {"update", "candidate"})) ||
               is_among(name, {"time", "event_time"});
      },
      [](const std::string& cell) { return parse_moment(cell, false).has_value(); });
}

}  // namespace embsim
