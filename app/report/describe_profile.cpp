#include "app/report/describe_profile.h"

#include <span>

#include "app/report/describe.h"

namespace embsim::report {
namespace {

constexpr std::size_t kListed = 10;

std::string time_cell(double us) { return us < 0.5 ? "-" : with_commas(std::llround(us)); }

std::string calls_cell(double calls) {
  return calls == 0     ? "-"
         : calls < 9.95 ? fmt::format("{:.2g}", calls)
                        : with_commas(std::llround(calls));
}

/// A kernel's name without its return type and namespaces. What is left still serves in `scale`.
std::string without_prefix(std::string name) {
  for (const std::string_view prefix : {"void ", "(anonymous namespace)::"}) {
    const std::size_t at = name.find(prefix);
    if (at <= name.find_first_of("<(") && at != std::string::npos)
      name.erase(0, at + prefix.size());
  }
  const std::size_t scope = name.rfind("::", name.find_first_of("<("));
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

/// Cuts the names in a table's last column, so that the table fits a terminal.
void shorten_names(Table& table) {
  std::size_t room = kTextWidth;
  for (std::size_t column = 0; column + 1 < table.header.size(); ++column) {
    std::size_t width = table.header[column].size();
    for (const auto& row : table.rows) width = std::max(width, row[column].size());
    room -= std::min(room - 20, width + 2);
  }
  for (auto& row : table.rows) {
    std::string& name = row.back() = printable(row.back());
    if (name.size() <= room) continue;
    name.resize(room - 3);
    while (!is_utf8(name)) name.pop_back();
    name += "...";
  }
}

std::span<const ProfilePart> first_of(const std::vector<ProfilePart>& parts) {
  return std::span(parts).first(std::min(parts.size(), kListed));
}

Table table_of(const std::vector<FittedStage>& stages) {
  Table table{"lr", {"stage", "measured", "waiting", "modelled", "factor", "fitted", "host"}};
  for (const FittedStage& own : stages) {
    add_row(table, {own.stage, time_cell(own.measured_us.value_or(0)), time_cell(own.waiting_us),
                    time_cell(own.modelled_us.value_or(0)),
                    own.factor ? fmt::format("{:.2f}", *own.factor) : "-", time_cell(own.fitted_us),
                    time_cell(own.host_us)});
  }
  return table;
}

}  // namespace

void add_parts(const ProfileResult& result, Document& document) {
  add_paragraph(
      document,
      "Where a mean step's microseconds go. Critical is the time on the critical path: only saving "
      "that shortens the step. Host is the CPU's own work, and blocked its waiting for the GPU.");
  Table stages{"lr", {"stage", "critical", "GPU", "kernels", "host", "blocked"}};
  for (const ProfilePart& own : result.stages) {
    add_row(stages, {own.name, time_cell(own.critical_us), time_cell(own.gpu_us),
                     calls_cell(own.calls), time_cell(own.host_us), time_cell(own.blocked_us)});
  }
  document.emplace_back(stages);

  Table kernels{"rrrll", {"critical", "GPU", "calls", "mostly in", "kernel"}};
  for (const ProfilePart& own : first_of(result.kernels)) {
    add_row(kernels, {time_cell(own.critical_us), time_cell(own.gpu_us), calls_cell(own.calls),
                      own.stage, without_prefix(own.name)});
  }
  Table ranges{"rrrrll", {"critical", "GPU", "host", "calls", "mostly in", "range"}};
  for (const ProfilePart& own : result.ranges) {
    if (ranges.rows.size() == 2 * kListed) break;
    add_row(ranges, {time_cell(own.critical_us), time_cell(own.gpu_us), time_cell(own.host_us),
                     calls_cell(own.calls), own.stage, own.name});
  }
  for (Table* table : {&kernels, &ranges}) {
    shorten_names(*table);
    if (!table->rows.empty()) document.emplace_back(*table);
  }
  add_paragraph(document,
                "Those are the most critical {} of {} and {} of {}; the JSON has all, with whole "
                "names. A range is a record_function, with all that it holds. Pass a kernel's name "
                "to `scale`, or a range's to pipeline's `postproc_range`.",
                kernels.rows.size(), pluralize(std::ssize(result.kernels), "kernel"),
                ranges.rows.size(), pluralize(std::ssize(result.ranges), "range"));
}

void add_calibration(const Calibration& calibration, Document& document) {
  std::vector<std::string> ranges;
  for (const std::string& name : calibration.postproc_ranges) ranges.push_back(in_quotes(name));
  add_paragraph(document,
                "The stages are fitted to the profile of {}, in microseconds. The factor scales "
                "the cost model's time to the measured one, and host is the CPU's own work.{}{}",
                pluralize(calibration.profiled_ranks, "rank"),
                ranges.empty() ? "" : fmt::format(" The postproc is {}.", joined(ranges)),
                calibration.not_shown.empty()
                    ? ""
                    : fmt::format(" The profile does not show {}, so the cost model's times stay.",
                                  joined(calibration.not_shown)));
  document.emplace_back(table_of(calibration.stages));
  add_paragraph(document,
                "The profile's step takes {} us. Simulated as {}, it takes {} us ({}). This is a "
                "fit and not a validation, since the stages' times come from that same step.",
                time_cell(calibration.measured_step_us), calibration.schedule,
                time_cell(calibration.simulated_step_us), signed_percent(calibration.error()));
  if (const auto us = calibration.step_with_waiting_us)
    add_paragraph(document,
                  "A collective's time includes waiting for ranks whose profiles are missing. Each "
                  "is fitted to its shortest time in any step, which may still include some. With "
                  "their whole times, the simulated step takes {} us ({}).",
                  time_cell(*us), signed_percent(*us / calibration.measured_step_us - 1));
}

}  // namespace embsim::report
