#pragma once

#include <array>
#include <cmath>

#include "app/report/views.h"
#include "core/base/fields.h"
#include "core/base/ratio.h"

// What the descriptions of the jobs share: how they show figures, and how they fill a document.

namespace embsim::report {

inline std::string percent(double rate, int decimals = 2) {
  return std::isnan(rate) ? "-" : fmt::format("{:.{}f}%", 100 * rate, decimals);
}

inline std::string signed_percent(double share) { return fmt::format("{:+.1f}%", 100 * share); }

inline std::string micros(double us) { return with_commas(std::llround(us)); }

inline std::string micros(double low_us, double high_us) {
  return micros(low_us) + " to " + micros(high_us);
}

inline std::string bytes(std::int64_t count) { return in_bytes(static_cast<double>(count)); }

inline std::string bytes_per(std::int64_t count, std::int64_t batches) {
  return batches == 0 ? "-" : in_bytes(ratio(count, batches));
}

/// Joins words as a sentence does: "a, b and c".
template <class Range>
std::string listed(const Range& parts, std::string_view conjunction = "and") {
  std::vector<std::string> words(std::begin(parts), std::end(parts));
  if (words.size() < 2) return joined(words);
  const std::string last = std::move(words.back());
  words.pop_back();
  return fmt::format("{} {} {}", joined(words), conjunction, last);
}

/// If the job `has_ssd`, the rows of its cached tables may lie there.
inline std::string_view words_for(Placement placement, bool has_ssd = false) {
  if (placement != Placement::cached)
    return placement == Placement::device ? "in HBM" : "in host memory";
  return has_ssd ? "in host memory or on SSD, behind a cache in HBM"
                 : "in host memory, behind a cache in HBM";
}

inline std::string_view words_for(Sharding sharding) {
  constexpr std::array kWords{"table-wise",
                              "row-wise",
                              "column-wise",
                              "data-parallel",
                              "row-wise in a host",
                              "column-wise in a host",
                              "column-wise over hosts and row-wise in each"};
  return kWords.at(static_cast<std::size_t>(sharding));
}

/// A value as a table shows it: a whole number with commas, and an enumeration by its name.
struct Cell {
  template <class T>
  Cell(const T& value) {
    if constexpr (std::is_integral_v<T>) {
      text = with_commas(value);
    } else if constexpr (std::is_enum_v<T>) {
      text = name_of(value);
    } else {
      text = value;
    }
  }

  std::string text;
};

/// Appends cells to a table's header, or to one of its rows.
inline void extend(std::vector<std::string>& row, std::initializer_list<Cell> cells) {
  for (const Cell& cell : cells) row.push_back(cell.text);
}

inline std::vector<std::string>& add_row(Table& table, std::initializer_list<Cell> cells) {
  extend(table.rows.emplace_back(), cells);
  return table.rows.back();
}

template <class... Arguments>
void add_paragraph(Document& document, fmt::format_string<Arguments...> format,
                   Arguments&&... arguments) {
  document.emplace_back(Paragraph{fmt::format(format, std::forward<Arguments>(arguments)...)});
}

inline void add_notes(const std::vector<std::string>& notes, Document& document) {
  for (const std::string& note : notes) add_paragraph(document, "Note: {}.", note);
}

/// Explains the columns that `extend_by_quality` adds.
inline constexpr const char* kQualityLegend =
    "A higher AUC is better, and so are a lower NE (normalised entropy) and a lower log loss.";

/// Appends the headings of a model's quality to a table's header.
inline void extend_by_quality(std::vector<std::string>& header) {
  extend(header, {"AUC", "NE", "log loss"});
}

/// Appends a model's quality to one of a table's rows.
inline void extend_by_quality(std::vector<std::string>& row, const Quality& quality) {
  for (const std::optional<double>& figure :
       {quality.auc, quality.normalized_entropy, std::optional(quality.log_loss)})
    row.push_back(figure ? fmt::format("{:.4f}", *figure) : "-");
}

/// Adds what the step would be if each uncertain part of the costs were wrong.
void add_uncertainty(const std::string& title, const StepRange& range, Document& document);
/// Adds what the key-value tables ask of each tier, if there are any.
void add_tier_use(const std::string& title, const ScheduleResult& step, Document& document);

/// The tables with the most lookups, as many as a chart has colours.
template <class Table>
std::vector<const Table*> busiest(const std::vector<Table>& tables) {
  std::vector<const Table*> some;
  for (const Table& table : tables) {
    if (table.lookups > 0) some.push_back(&table);
  }
  std::ranges::stable_sort(some, std::greater(), &Table::lookups);
  some.resize(std::min(some.size(), kSeriesColours));
  return some;
}

/// What a chart leaves out if it shows only the `busiest` tables.
template <class Table>
std::string quietest(const std::vector<Table>& tables) {
  const std::int64_t others = std::ssize(tables) - std::ssize(busiest(tables));
  if (others == 0) return "";
  return fmt::format("the {} with the fewest lookups, of {}", pluralize(others, "table"),
                     with_commas(std::ssize(tables)));
}

}  // namespace embsim::report
