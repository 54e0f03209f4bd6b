#include "app/report/document.h"

#include <cmath>

#include "core/base/text.h"

namespace embsim::report {

LineChart without_gaps(LineChart chart) {
  std::int64_t undefined = 0;
  std::int64_t at_zero = 0;
  for (Series& series : chart.series) {
    undefined += static_cast<std::int64_t>(
        std::erase_if(series.points, [](const Point& point) { return !std::isfinite(point.y); }));
    at_zero += static_cast<std::int64_t>(std::erase_if(
        series.points, [&](const Point& point) { return chart.log_x && point.x <= 0; }));
  }
  for (const auto& [count, which] :
       {std::pair(undefined, " with no value"), {at_zero, " at 0, which a log scale lacks"}}) {
    if (count > 0)
      chart.left_out += (chart.left_out.empty() ? "" : "; ") + pluralize(count, "point") + which;
  }
  return chart;
}

}  // namespace embsim::report
