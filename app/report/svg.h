#pragma once

#include "app/report/document.h"

namespace embsim::report {

/// Any text, as it can stand in HTML or SVG.
std::string escaped(const std::string& text);

/// A chart as a figure of HTML and inline SVG. Its colours and its layout come from the page's
/// style sheet.
std::string render(const LineChart& whole);
std::string render(const BarChart& chart);
std::string render(const GanttChart& chart);

}  // namespace embsim::report
