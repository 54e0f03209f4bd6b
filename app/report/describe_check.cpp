#include "app/report/describe.h"

namespace embsim::report {
namespace {

/// A row for each source and operator, and a column for each backend.
Table verdict_table(const std::vector<Check>& checks) {
  Table table{"l", {"inputs", "operator"}, {}, /*label_columns=*/2};
  for (const Check& check : checks) {
    auto column = std::find(table.header.begin() + 2, table.header.end(), check.backend);
    if (column == table.header.end()) column = table.header.insert(column, check.backend);
    auto row = std::find_if(table.rows.begin(), table.rows.end(), [&](const auto& cells) {
      return cells[0] == check.source && cells[1] == check.op;
    });
    if (row == table.rows.end()) row = table.rows.insert(row, {check.source, check.op});
    row->resize(table.header.size(), "-");
    (*row)[column - table.header.begin()] =
        !check.passed() ? "FAILED"
        : check.worst_error_over_bound == 0
            ? "ok"
            : fmt::format("ok ({:.2f})", check.worst_error_over_bound);
  }
  for (auto& row : table.rows) row.resize(table.header.size(), "-");
  return table;
}

Table failure_table(const Check& check) {
  Table table{"l", {}};
  if (check.values_wrong > 0) {
    add_row(table, {"wrong", fmt::format("{} of {}", with_commas(check.values_wrong),
                                         pluralize(check.values_compared, "value"))});
  }
  if (const auto& worst = check.worst_wrong; worst && check.first_wrong) {
    add_row(table, {"worst", worst->place == check.first_wrong->place
                                 ? "the same as the first, above"
                                 : worst->place + ": " + worst->difference});
  }
  for (const std::string& departure : check.fbgemm_departures)
    add_row(table, {"as in FBGEMM", departure});
  if (!check.shrunk_case.empty()) add_row(table, {"shrunk to", check.shrunk_case.string()});
  return table;
}

}  // namespace

Document describe(const CheckResult& result) {
  Document document{verdict_table(result.checks)};
  BarChart chart{.title = "Worst error over its bound, in fp32 outputs",
                 .x_label = "share of the error that rounding can explain"};
  std::int64_t failed = 0;
  std::int64_t values = 0;
  for (const Check& check : result.checks) {
    values += check.values_compared;
    const std::string name = fmt::format("{}, {}, {}", check.source, check.op, check.backend);
    const double worst = check.worst_error_over_bound;
    if (!check.passed()) {
      ++failed;
      add_paragraph(document, "FAILED {}: {}", name, check.failure);
      if (const Table details = failure_table(check); !details.rows.empty())
        document.emplace_back(details);
    } else if (worst > 0) {
      chart.bars.push_back({name, worst, fmt::format("{:.3f}", worst)});
      continue;
    }
    chart.left_out = "the checks that failed, or that had no such error";
  }
  const std::string checks = pluralize(std::ssize(result.checks), "check");
  const std::string answer = failed > 0 ? fmt::format(
                                              "{} of {} failed: an operator's output differs from "
                                              "the reference by more than rounding can explain.",
                                              failed, checks)
                                        : fmt::format(
                                              "{} passed: in {}, no operator differs from the "
                                              "reference by more than rounding can explain.",
                                              checks, pluralize(values, "value"));
  if (!chart.bars.empty())
    document.insert(document.begin() + 1,
                    Paragraph{"A number in brackets is the worst error in an fp32 output, as a "
                              "share of what rounding can explain. Above 1, a check fails."});
  document.insert(document.begin(), Paragraph{answer});
  add_notes(result.notes, document);
  if (!chart.bars.empty()) document.emplace_back(chart);
  return document;
}

}  // namespace embsim::report
