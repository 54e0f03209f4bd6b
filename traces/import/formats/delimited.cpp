#include <algorithm>

#include "core/text.h"
#include "traces/import/converter.h"
#include "traces/import/dialect.h"
#include "traces/import/row_splitter.h"
#include "traces/import/trial_split.h"

// Delimited text, and the data sets that are such text with known columns.

namespace embsim {
namespace {

using enum Field::Role;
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
    for (const std::string& cell : dialect.sample(c)) {
      const bool is_id = cell.size() == 8 && cells::as_hex(cell);
      filled += cell.empty() ? 0 : 1;
      fitting +=
          (c + kCriteoTables < dialect.width ? cells::as_number(cell).has_value() : is_id) ? 1 : 0;
    }
  }
  return nearly_all(fitting, filled);
}

/// Its test rows have no label. Returns false if the file is not Criteo's.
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

/// u.data, ratings.dat or ratings.csv.
bool lay_out_movielens(const Dialect& dialect, bool insist, const std::string& place,
                       Layout& layout) {
  const Names names{"userId", "movieId", "rating", "timestamp"};
  const auto all_between = [&](std::size_t column, double low, double high) {
    return std::ranges::all_of(dialect.sample(column), [&](const std::string& cell) {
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
  if (!std::ranges::all_of(
          names, [&](const std::string& name) { return layout.find(name, place).has_value(); }))
    return false;
  layout.defaults = {{ids, names[0]}, {ids, names[1]}, {label, names[2]}, {timestamp, names[3]}};
  return true;
}

Layout lay_out(const Dialect& dialect, const std::string& format, const std::string& place) {
  Layout layout{dialect.width == 1          ? "lines"
                : dialect.delimiter == "\t" ? "tsv"
                                            : "csv",
                "text", dialect.header.empty() ? numbered("", dialect.width) : dialect.header};
  const auto may_be = [&](const char* name) { return format.empty() || format == name; };
  if (may_be("criteo") && lay_out_criteo(dialect, !format.empty(), place, layout)) {
    layout.format = "criteo";
    layout.description = "Criteo's log";
  } else if (may_be("movielens") && lay_out_movielens(dialect, !format.empty(), place, layout)) {
    layout.format = "movielens";
    layout.description = "MovieLens ratings";
  } else if (format == "criteo" || format == "movielens") {
    throw Error(place,
                fmt::format("has {}, which are not those of {}",
                            counted(std::ssize(layout.columns), "column"), format),
                format == "criteo" ? "it needs 39 or 40 fields, or a header with C1 to C26"
                                   : "it needs userId, movieId, rating and timestamp");
  } else {
    layout.guess_roles([&](std::size_t column) { return dialect.sample(column); });
  }
  layout.description += ", with " + dialect.description();
  layout.notes = dialect.notes;
  return layout;
}

void parse_rows(RowSplitter rows, const Dialect& dialect, const std::vector<std::size_t>& columns,
                Converter& converter) {
  if (dialect.delimiter == ";") converter.allow_decimal_comma();
  while (rows.next_row()) {
    std::span<const std::string_view> fields = rows.fields();
    while (fields.size() > dialect.width && fields.back().empty())
      fields = fields.first(fields.size() - 1);
    if (fields.size() != dialect.width) {
      throw rows.error(
          fmt::format("has {}, but the {} has {}", counted(std::ssize(fields), "field"),
                      dialect.header.empty() ? "first row" : "header", dialect.width),
          "quote any field that holds the delimiter, and check that the file is whole");
    }
    if (std::ranges::equal(fields, dialect.header)) {
      throw rows.error(
          "repeats the header",
          "pass the parts of a joined file as separate files; if it is data, pass --header no");
    }
    converter.add_row(rows.line(), fields, columns);
  }
  converter.survey.empty_rows = rows.empty_rows();
}

}  // namespace

Source open_delimited(const Input& input, const ImportOptions& options,
                      const std::vector<std::string>& wanted) {
  const auto dialect = std::make_shared<Dialect>(detect_dialect(input, options, wanted));
  if (dialect->header.empty() && dialect->width == 2 + kCriteoDense + kCriteoTables &&
      std::ranges::all_of(dialect->sample(dialect->width - 1), &std::string::empty)) {
    dialect->width -= 1;  // Criteo's, with a delimiter at the end of each row.
  }
  const Layout layout = lay_out(*dialect, options.format, input.name);
  dialect->first_rows = {};
  return {input.name, layout, [=](const std::vector<Field>& fields) {
            const auto columns = std::make_shared<std::vector<std::size_t>>();
            for (const Field& field : fields)
              columns->push_back(layout.require(field.column, input.name));
            const auto blocks = std::make_shared<TextBlocks>(
                input, dialect->delimiter, dialect->first_byte, dialect->first_line);
            return [=]() -> Block {
              TextBlock block = blocks->next();
              if (block.text.empty()) return {};
              return {
                  [=, name = input.name, text = std::move(block)](Converter& converter) mutable {
                    converter.reserve(
                        std::min<std::int64_t>(text.lines, text.text.size() / dialect->width));
                    parse_rows({std::move(text), dialect->delimiter, name}, *dialect, *columns,
                               converter);
                  },
                  blocks->share_read()};
            };
          }};
}

}  // namespace embsim
