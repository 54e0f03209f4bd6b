// The options of an import, as people spell them.

#include "core/base/fields.h"
#include "traces/import/source.h"

namespace embsim {
namespace {

/// The separator that a word stands for, which is empty for `none`.
std::string separator_of(const Value& given, bool may_be_colons) {
  std::string text = given.text();
  if (text == "none") return "";
  if (text == "space" || text == "spaces") return " ";
  if (text == "tab" || text == "\\t") return "\t";
  if ((text.size() == 1 && text != "\"" && text != "\n" && text != "\r") ||
      (may_be_colons && text == "::"))
    return text;
  throw given.error(in_quotes(text) + " cannot separate fields",
                    "give one character, tab, space or none");
}

Field kept_column(std::string_view name, std::optional<std::string>& column,
                  std::string_view help) {
  const auto set = [&](const Value& given) { column = given.text() == "none" ? "" : given.text(); };
  return Field::through(name, column, set, help).called("COLUMN");
}

}  // namespace

Fields fields_of(ImportOptions& options) {
  static constexpr auto kDates = std::to_array<std::string_view>({"dmy", "mdy"});
  const std::string unset;
  const auto set_dense = [&](const Value& given) {
    std::erase(options.dense.emplace(given.as<std::vector<std::string>>()), "none");
  };
  const auto set_delimiter = [&](const Value& given) {
    options.delimiter = separator_of(given, true);
  };
  const auto set_separator = [&](const Value& given) {
    options.list_separator = *separator_of(given, false).c_str();
  };
  const auto set_dates = [&](const Value& given) {
    options.day_first = choose(given.text(), kDates, given.place()) == 0;
  };
  return {
      Field("columns", options.columns,
            "the columns of ids, by name, number or range as in 2-100; each becomes a table")
          .called("COLUMN,..."),
      Field("bag_by", options.bag_by,
            "join consecutive rows with the same value here into one sample")
          .called("COLUMN"),
      Field("sort_by", options.sort_by, "first put the rows in this column's order, stably")
          .called("COLUMN"),
      Field("batch_size", options.batch_size, "the samples in a batch").within(1),
      {"ids", options.ids, "how an id becomes a row"},
      Field("rows", options.rows, "the tables' height; by default it is inferred from the ids")
          .within(1),
      {"dim", options.dim, "the tables' width"},
      {"tables", options.tables_file, "TOML with each table's own settings"},
      kept_column(
          "label", options.label,
          "the column of labels, or none; by default it is found by the format or its name"),
      Field::through("dense", options.dense, set_dense,
                     "the columns of dense features, or none; found as the label is")
          .called("COLUMN,..."),
      kept_column("timestamp", options.timestamp,
                  "the column of times, or none; found as the label is"),
      Field("format", options.format, "overrules what is detected, as the following options do")
          .among(format_names()),
      Field::through("delimiter", unset, set_delimiter,
                     "between fields: a character, ::, tab, space or none")
          .called("C"),
      {"header", options.header, "whether a row names the columns"},
      {"quotes", options.quotes, "whether a quotation mark may enclose a field"},
      {"encoding", options.encoding, "of text without a byte order mark; by default UTF-8"},
      Field::through("list_separator", unset, set_separator, "between the ids in one cell, or none")
          .called("C"),
      Field::through("dates", unset, set_dates, "how to read 1/2/2010").among(kDates),
      {"features", options.features, "how many features an array of offsets spans"}};
}

}  // namespace embsim
