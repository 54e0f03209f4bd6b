#include <nlohmann/json.hpp>

#include "app/report/describe.h"

namespace embsim::report {
namespace {

constexpr std::size_t kMostRowsShown = 20;
constexpr std::string_view kOptionPrefix = "option.";

std::string cell_of(const Json& value) {
  if (value.is_null()) return "-";
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_integer()) return with_commas(value.get<std::int64_t>());
  if (!value.is_number()) return value.dump();
  const auto number = value.get<double>();
  return std::abs(number) < 1000 ? fmt::format("{:.4g}", number)
                                 : with_commas(std::llround(number));
}

bool varies(const Json& rows, const std::string& column) {
  return std::ranges::any_of(rows, [&](const Json& row) { return row[column] != rows[0][column]; });
}

/// Names the run that does best by its command's main figure. A schedule with a hazard is left out.
std::string best_of(const Json& rows) {
  const Json& first = rows[0];
  const bool is_highest = first.contains("hit_rate");
  const char* key = is_highest ? "hit_rate" : first.contains("lost_rate") ? "lost_rate" : "step_us";
  const Json* best = nullptr;
  for (const Json& row : rows) {
    if (!row[key].is_number() || !row.value("safe", true)) continue;
    if (best == nullptr || (is_highest ? row[key] > (*best)[key] : row[key] < (*best)[key]))
      best = &row;
  }
  if (best == nullptr) return "";
  return fmt::format(" The {} {} is {}, in run {}.", is_highest ? "highest" : "lowest", key,
                     cell_of((*best)[key]), cell_of((*best)["run"]));
}

}  // namespace

Document describe_sweep(const Json& rows, const std::vector<std::string>& figures) {
  const std::string command = rows[0]["command"].get<std::string>();
  Table settings{"l", {"setting", "assumed", "from"}};
  std::vector<std::string> columns{"run"};
  for (const auto& [column, value] : rows[0].items()) {
    const bool is_option = column.starts_with(kOptionPrefix);
    if (!is_option && column != "trace") continue;
    if (varies(rows, column)) {
      columns.push_back(column);
    } else {
      add_row(settings,
              {column.substr(is_option ? kOptionPrefix.size() : 0), cell_of(value), "the study"});
    }
  }
  add_row(settings, {"other options", "their defaults", command});
  for (const std::string& figure : figures) {
    const auto adds_nothing = [&](const Json& row) {
      return row[figure].is_null() ||
             row[figure] == row.value(std::string(kOptionPrefix) + figure, Json());
    };
    if (!std::ranges::all_of(rows, adds_nothing)) columns.push_back(figure);
  }

  Table table{"r", columns};
  for (std::size_t r = 0; r < std::min(rows.size(), kMostRowsShown); ++r) {
    std::vector<std::string>& cells = table.rows.emplace_back();
    for (const std::string& column : columns) cells.push_back(cell_of(rows[r][column]));
  }
  Document document{
      Paragraph{fmt::format("{} of {} gave {}.{}",
                            pluralize(rows.back()["run"].get<std::int64_t>() + 1, "run"), command,
                            pluralize(std::ssize(rows), "row"), best_of(rows))},
      settings, table};
  if (rows.size() > kMostRowsShown)
    add_paragraph(document, "Those are the first {} rows.", kMostRowsShown);
  return document;
}

}  // namespace embsim::report
