#include <absl/strings/ascii.h>

#include <algorithm>

#include "core/base/text.h"
#include "embsim/error.h"
#include "traces/import/cells.h"
#include "traces/import/source.h"

namespace embsim {
namespace {

using Names = std::vector<std::string>;

/// The words of a name in lower case: "item" and "id" of item_id or itemId. The last may be empty.
Names words_of(std::string_view column) {
  Names words(1);
  for (char before = 0; const char c : column) {
    const bool breaks =
        !absl::ascii_isalnum(c) || (absl::ascii_isupper(c) && !absl::ascii_isupper(before));
    if (breaks && !words.back().empty()) words.emplace_back();
    if (absl::ascii_isalnum(before = c)) words.back() += absl::ascii_tolower(c);
  }
  return words;
}

}  // namespace

bool names_ids(std::string_view column) {
  return std::ranges::any_of(words_of(column),
                             [](const std::string& word) { return word == "id" || word == "ids"; });
}

std::string some_of(Names columns) {
  constexpr std::size_t kShown = 50;
  const bool has_more = columns.size() > kShown;
  columns.resize(std::min(columns.size(), kShown));
  std::ranges::transform(columns, columns.begin(), in_quotes);
  return joined(columns) + (has_more ? ", ..." : "");
}

std::optional<std::size_t> Layout::find(const std::string& name, const std::string& place) const {
  while (by_lower_case.size() < columns.size())
    by_lower_case.emplace(absl::AsciiStrToLower(columns[by_lower_case.size()]),
                          by_lower_case.size());
  const std::string bare(absl::StripAsciiWhitespace(name));
  const auto [first, last] = by_lower_case.equal_range(absl::AsciiStrToLower(bare));
  const auto is_exact = [&](const auto& entry) { return columns[entry.second] == bare; };
  if (std::count_if(first, last, is_exact) == 1) return std::find_if(first, last, is_exact)->second;
  if (const auto count = std::distance(first, last); count > 0) {
    if (count == 1) return first->second;
    throw Error(place, fmt::format("has {} columns named {}", count, in_quotes(name)),
                "rename all but one of them, or give the column's number, from 1");
  }
  const std::uint64_t number = cells::value_of(bare, 10).value_or(0);
  if (std::to_string(number) == bare && number >= 1 && number <= columns.size()) return number - 1;
  return std::nullopt;
}

std::vector<std::size_t> Layout::require(const std::vector<KeptColumn>& fields,
                                         const std::string& place) const {
  std::vector<std::size_t> positions;
  for (const KeptColumn& field : fields) {
    const auto position = find(field.column, place);
    if (!position)
      throw Error(place, "has no column " + in_quotes(field.column),
                  fmt::format("read as {}, it has {}", description, some_of(columns)));
    positions.push_back(*position);
  }
  return positions;
}

void Layout::guess_roles(const std::function<Names(std::size_t)>& sample) {
  using enum KeptColumn::Role;
  const bool marks_words = std::ranges::any_of(columns, names_ids);
  for (std::size_t c = 0; c < columns.size(); ++c) {
    const auto all = [&](const auto& fits) { return std::ranges::all_of(sample(c), fits); };
    const auto lacks = [&](KeptColumn::Role role) {
      return std::ranges::count(defaults, role, &KeptColumn::role) == 0;
    };
    const std::string name = absl::AsciiStrToLower(columns[c]);
    const std::string word = words_of(columns[c]).back();
    // As aid; or as USERID, in a header that has lost the case of its letters.
    const bool ends_in_id =
        word.ends_with("id") && (word.size() == 3 || (word.size() > 5 && !marks_words));
    const bool names_times = word == "ts" || word == "date" || word.ends_with("timestamp") ||
                             name == "time" || name == "event_time";
    if (columns.size() == 1 || names_ids(columns[c]) ||
        (ends_in_id &&
         all([](auto& cell) { return !cells::as_number(cell) || cells::as_decimal(cell); }))) {
      defaults.push_back({ids, columns[c]});
    } else if (name == "label" || name == "click" || name == "rating") {
      if (lacks(label) && all([](auto& cell) { return cells::as_measure(cell, true).has_value(); }))
        defaults.push_back({label, columns[c]});
    } else if (names_times || word.ends_with("date") || word.ends_with("datetime")) {
      const auto fits = [&](auto& cell) {
        return cells::is_time(cell) && (names_times || !cells::as_number(cell));
      };
      if (lacks(timestamp) && all(fits)) defaults.push_back({timestamp, columns[c]});
      if (lacks(timestamp) && names_times)
        notes.push_back(fmt::format("not all of {} are times; `timestamp` with it shows where",
                                    in_quotes(columns[c])));
    } else if (name == "dense" && format != "csv" && format != "tsv") {
      defaults.push_back({dense, columns[c]});
    }
  }
}

}  // namespace embsim
