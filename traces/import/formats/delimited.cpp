#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "core/base/text.h"
#include "traces/import/converter.h"
#include "traces/import/dialect.h"

// Delimited text, and the data sets that are such text with known columns.

namespace embsim {
namespace {

using enum KeptColumn::Role;
using Names = std::vector<std::string>;

constexpr std::size_t kCriteoDense = 13;
constexpr std::size_t kCriteoTables = 26;

Names numbered(const char* prefix, std::size_t count) {
  Names names;
  for (std::size_t n = 1; n <= count; ++n) names.push_back(prefix + std::to_string(n));
  return names;
}

bool looks_like_criteo(const Dialect& dialect) {
  std::size_t filled = 0;
  std::size_t fitting = 0;
  for (std::size_t c = 0; c < dialect.width; ++c) {
    for (const std::string& cell : dialect.samples[c]) {
      const bool is_id = cell.size() == 8 && cells::as_hex(cell);
      filled += cell.empty() ? 0 : 1;
      fitting +=
          (c + kCriteoTables < dialect.width ? cells::as_number(cell).has_value() : is_id) ? 1 : 0;
    }
  }
  return nearly_all(fitting, filled);
}

/// Whether the file has Criteo's columns. Without a header they get their names, if they look right
/// or the user insists. Criteo's test rows have no label.
bool lay_out_criteo(const Dialect& dialect, bool insist, const std::string& place, Layout& layout) {
  const Names dense_names = numbered("I", kCriteoDense);
  const Names id_names = numbered("C", kCriteoTables);
  if (dialect.header.empty()) {
    const bool labelled = dialect.width == 1 + kCriteoDense + kCriteoTables;
    if (!labelled && dialect.width != kCriteoDense + kCriteoTables) return false;
    if (!insist && !looks_like_criteo(dialect)) return false;
    layout.columns = labelled ? Names{"label"} : Names();
    for (const Names& names : {dense_names, id_names})
      layout.columns.insert(layout.columns.end(), names.begin(), names.end());
  }
  const auto has = [&](const std::string& name) { return layout.find(name, place).has_value(); };
  if (!std::ranges::all_of(id_names, has)) return false;
  for (const auto& [role, names] :
       {std::pair(ids, id_names), {dense, dense_names}, {label, Names{"label"}}}) {
    for (const std::string& name : names) {
      if (has(name)) layout.defaults.push_back({role, name});
    }
  }
  layout.criteo = true;
  return true;
}

/// Whether the file is MovieLens's u.data, ratings.dat or ratings.csv.
bool lay_out_movielens(const Dialect& dialect, bool insist, const std::string& place,
                       Layout& layout) {
  const Names names{"userId", "movieId", "rating", "timestamp"};
  const auto all_between = [&](std::size_t column, double low, double high) {
    return std::ranges::all_of(dialect.samples[column], [&](const std::string& cell) {
      const double number = cells::as_number(cell).value_or(-1);
      return number >= low && number <= high;
    });
  };
  if (dialect.width != names.size()) return false;
  if (dialect.header.empty()) {
    const bool alike = all_between(0, 0, 1e9) && all_between(1, 0, 1e9) && all_between(2, 0.5, 5) &&
                       all_between(3, 7e8, 4e9);
    if (!insist && !alike) return false;
    layout.columns = names;
  }
  const auto has = [&](const std::string& name) { return layout.find(name, place).has_value(); };
  if (!std::ranges::all_of(names, has)) return false;
  layout.defaults = {{ids, names[0]}, {ids, names[1]}, {label, names[2]}, {timestamp, names[3]}};
  return true;
}

/// RecBole's atomic files give each column's type behind its name, as in tags:token_seq.
bool lay_out_recbole(const Dialect& dialect, Layout& layout) {
  Names names;
  Names types;
  for (const std::string& column : layout.columns) {
    names.push_back(column.substr(0, column.rfind(':')));
    types.push_back(column.substr(names.back().size()));
    if (!types.back().starts_with(":token") && !types.back().starts_with(":float")) return false;
  }
  layout.columns = names;
  layout.guess_roles([&](std::size_t column) { return dialect.samples[column]; });
  std::erase_if(layout.defaults, [](const KeptColumn& field) { return field.role == ids; });
  for (std::size_t c = 0; c < names.size(); ++c) {
    if (types[c].starts_with(":token")) layout.defaults.push_back({ids, names[c]});
    if (types[c] == ":token_seq") layout.sequences.push_back(names[c]);
  }
  layout.by_lower_case.clear();
  return true;
}

/// LightGCN's lines start with their user's number, which would pass for one more item.
void refuse_adjacency(const Dialect& dialect, const std::string& place) {
  const Names& lines = dialect.samples[0];
  std::vector<std::optional<std::uint64_t>> users;
  for (const std::string& line : lines) users.push_back(cells::value_of(line, 10));
  const auto has_items = [](auto& line) { return line.find_first_of(" \t") != std::string::npos; };
  // Some users may have been filtered out.
  if (dialect.width > 1 || users.size() < 3 || !users.front() ||
      std::ranges::adjacent_find(users, std::greater_equal()) != users.end() ||
      *users.back() - *users.front() > (users.size() - 1) * 3 / 2 ||
      std::ranges::count_if(lines, has_items) < 2)
    return;
  throw Error(place,
              "its first column counts the lines, so it may be a user before that user's items",
              "pass `format=adjacency` for that, or `format=lines` if all are ids of one table");
}

Layout lay_out(const Dialect& dialect, const std::string& format, const std::string& place) {
  Layout layout{dialect.width == 1                 ? "lines"
                : dialect.syntax.delimiter == "\t" ? "tsv"
                                                   : "csv",
                "text", dialect.header.empty() ? numbered("", dialect.width) : dialect.header};
  const auto may_be = [&](const char* name) { return format.empty() || format == name; };
  if (may_be("criteo") && lay_out_criteo(dialect, !format.empty(), place, layout)) {
    layout.format = "criteo";
    layout.description = "Criteo's log";
  } else if (may_be("movielens") && lay_out_movielens(dialect, !format.empty(), place, layout)) {
    layout.format = "movielens";
    layout.description = "MovieLens ratings";
  } else if (may_be("recbole") && lay_out_recbole(dialect, layout)) {
    layout.format = "recbole";
    layout.description = "RecBole's atomic file";
  } else if (format == "criteo" || format == "movielens" || format == "recbole") {
    throw Error(place,
                fmt::format("has {}, which are not those of {}",
                            pluralize(std::ssize(layout.columns), "column"), format),
                format == "criteo"    ? "it needs 39 or 40 fields, or a header with C1 to C26"
                : format == "recbole" ? "it needs a header such as user_id:token"
                                      : "it needs userId, movieId, rating and timestamp");
  } else {
    if (format.empty()) refuse_adjacency(dialect, place);
    layout.guess_roles([&](std::size_t column) { return dialect.samples[column]; });
  }
  const std::string& delimiter = dialect.syntax.delimiter;
  const std::string between = delimiter == "\t"  ? "tabs"
                              : delimiter == " " ? "spaces"
                                                 : in_quotes(delimiter);
  layout.description += fmt::format(", with {} and {} header",
                                    dialect.width == 1 ? "one column" : between + " between fields",
                                    dialect.header.empty() ? "no" : "a");
  layout.notes.insert(layout.notes.begin(), dialect.notes.begin(), dialect.notes.end());
  return layout;
}

/// Whether a quoted field's lines would be whole rows, if its marks were mere characters. Prose has
/// commas too, but with a space behind them, and its lines do not start with ids.
bool swallows_rows(std::span<const std::string_view> fields, const std::string& delimiter) {
  const auto has_digit = [](std::string_view cell) {
    return std::ranges::any_of(cell, absl::ascii_isdigit);
  };
  for (std::size_t c = 0; c < fields.size() && fields.size() > 1; ++c) {
    const Names lines = absl::StrSplit(std::string(fields[c]), '\n', absl::SkipWhitespace());
    bool are_rows = lines.size() > 1;
    for (std::size_t l = 0; are_rows && l < lines.size(); ++l) {
      const Names parts = absl::StrSplit(lines[l], delimiter);
      const bool is_prose = l > 0 && delimiter != "\t" &&
                            (has_digit(parts[0]) != has_digit(fields[0]) ||
                             (!cells::as_number(parts[0]) && absl::StrContains(lines[l], ", ")));
      are_rows = !is_prose &&
                 (l == 0 ? c : 0) + parts.size() == (l + 1 < lines.size() ? fields.size() : c + 1);
    }
    if (are_rows) return true;
  }
  return false;
}

void parse_rows(const Dialect& dialect, const std::vector<std::size_t>& columns, TextBlock text,
                Converter& converter) {
  converter.reserve(std::min<std::int64_t>(text.lines, text.text.size() / dialect.width));
  RowSplitter rows(std::move(text), dialect.syntax, converter.source.name);
  converter.decimal_comma = dialect.syntax.delimiter == ";";
  while (rows.next_row()) {
    std::span<const std::string_view> fields = rows.fields();
    while (fields.size() > dialect.width && fields.back().empty())
      fields = fields.first(fields.size() - 1);
    if (fields.size() != dialect.width) {
      throw rows.error(
          fmt::format("has {}, but the {} has {}", pluralize(std::ssize(fields), "field"),
                      dialect.header.empty() ? "first row" : "header", dialect.width),
          "quote any field that holds the delimiter, and check that the file is whole");
    }
    if (std::ranges::equal(fields, dialect.header)) {
      throw rows.error(
          "repeats the header",
          "pass the parts of a joined file as separate files; if it is data, pass `header=no`");
    }
    if (rows.next_line() > rows.line() + 1 && !dialect.trusts_quotes &&
        swallows_rows(fields, dialect.syntax.delimiter))
      throw rows.error("a quotation mark opens a field that would swallow the rows below",
                       "pass `quotes=no` if it is an ordinary character, or else `quotes=yes`");
    converter.line = rows.line();
    converter.add_row(fields, columns);
  }
  converter.stats.empty_rows = rows.empty_rows();
}

}  // namespace

Source open_delimited(const Input& input, const Request& request) {
  Dialect dialect = detect_dialect(input, request.options, request.wanted);
  if (dialect.header.empty() && dialect.width == 2 + kCriteoDense + kCriteoTables &&
      std::ranges::all_of(dialect.samples.back(), &std::string::empty)) {
    dialect.width -= 1;  // Criteo's, with a delimiter at the end of each row.
  }
  const Layout layout = lay_out(dialect, request.options.format, input.name);
  dialect.samples.clear();
  const auto open = [=](const std::vector<KeptColumn>& fields) {
    const auto parse = std::bind_front(parse_rows, dialect, layout.require(fields, input.name));
    return TextBlocks(input, dialect.syntax, dialect.first_byte, dialect.first_line)
        .parsed_by(parse, dialect.width);
  };
  return {input.name, layout, open};
}

}  // namespace embsim
