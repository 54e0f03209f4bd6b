#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "embsim/timeline.h"

// What a job has to show, apart from how. All strings are plain text: renderers escape them.

namespace embsim::report {

struct Heading {
  std::string text;
};

struct Paragraph {
  std::string text;
};

/// Lines to be copied as they are.
struct Code {
  std::string text;
};

struct Table {
  /// Whether a column is aligned to the right.
  bool is_right(std::size_t column) const {
    return alignment[std::min(column, alignment.size() - 1)] == 'r';
  }

  /// An 'l' or an 'r' for each column. The last holds for all further ones.
  std::string alignment;
  std::vector<std::string> header;  ///< Empty if the table has none.
  std::vector<std::vector<std::string>> rows{};
  /// The first columns, which together name a row. If the table is split, each part repeats them.
  std::size_t label_columns = 1;
};

struct Point {
  double x;
  double y;
};

/// A chart has this many colours, which its series take in turn.
inline constexpr std::size_t kSeriesColours = 8;

struct Series {
  std::string name;
  std::vector<Point> points{};

  void add(std::int64_t x, double y) { points.push_back({static_cast<double>(x), y}); }
};

struct LineChart {
  /// Rates lie between 0 and 1, and are shown as percentages.
  enum class Values : std::uint8_t { rates, counts, numbers };

  std::string title;
  std::string x_label;
  bool log_x = false;
  Values values = Values::rates;
  std::vector<Series> series{};
  std::string left_out{};  ///< What the result has and the chart does not show, if anything.
  std::string y_label{};
};

/// Takes out the points that have no place on the axes, such as a rate of no lookups, and adds them
/// to what the chart says that it leaves out.
LineChart without_gaps(LineChart chart);

struct Bar {
  std::string name;
  double value;
  std::string label;
  bool is_marked = false;  ///< If a chart has marked bars, its others are grey.
};

struct BarChart {
  std::string title;
  std::vector<Bar> bars{};
  std::string left_out{};  ///< What the result has and the chart does not show, if anything.
  std::string x_label{};   ///< What the length of a bar measures.
};

/// A stretch of a timeline: a row for each stream, and a colour for each batch.
struct GanttChart {
  Timeline timeline;
  double from_us;
  double to_us;
  std::string left_out{};  ///< What the result has and the chart does not show, if anything.
};

struct Answer {
  std::string question;
  std::string verdict;  ///< One short sentence.
  std::string reasons;
  std::variant<LineChart, BarChart> chart;
};

/// The main findings of a document, which a page sets apart, each beside its chart.
struct Answers {
  std::vector<Answer> answers;
};

/// Begins a part that runs up to the next such one. A page folds it away, and text leaves it out.
struct Details {
  std::string title;
};

using Block = std::variant<Heading, Paragraph, Code, Table, LineChart, BarChart, GanttChart,
                           Answers, Details>;
using Document = std::vector<Block>;

/// The most columns of a terminal that a line of text takes.
inline constexpr std::size_t kTextWidth = 100;

/// The columns of a terminal that printable text takes.
std::size_t width_of(std::string_view text);

/// Breaks printable text into lines of at most `width` columns. It breaks at spaces, and within a
/// word only if that is longer than a line.
std::vector<std::string> wrap(std::string_view text, std::size_t width);

/// A document for a terminal, without the charts. All but its code fits in `kTextWidth`.
std::string to_text(const Document& document);

/// One page that needs no other file, in the reader's light or dark colours. It opens with the
/// warnings.
std::string to_html(const std::string& title, const Document& document,
                    const std::vector<std::string>& warnings = {});
/// Whether the file is a page that `to_html` wrote.
bool is_report(const std::filesystem::path& path);

}  // namespace embsim::report
