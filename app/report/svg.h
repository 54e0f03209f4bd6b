#pragma once

#include <string>

#include "app/report/document.h"

// Charts as inline SVG. Their colours come from the page's style sheet.

namespace embsim::report {

/// Series take the classes s0 to s7 in turn.
inline constexpr std::size_t kSeriesColours = 8;

std::string escaped(const std::string& text);

std::string to_svg(const LineChart& chart);
std::string to_svg(const BarChart& chart);
std::string to_svg(const GanttChart& chart);

}  // namespace embsim::report
