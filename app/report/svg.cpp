#include "app/report/svg.h"

#include <absl/strings/str_replace.h>

#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "core/base/text.h"

namespace embsim::report {
namespace {

/// The width of every chart, in pixels.
constexpr double kWidth = 720;

/// Maps a range of values to a range of pixels.
struct Axis {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
  double from_pixel = 0;
  double to_pixel = 0;
  bool logarithmic = false;

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  double pixel(double value) const {
    if (low == high) return (from_pixel + to_pixel) / 2;
    const double share =
        logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
    return std::lerp(from_pixel, to_pixel, share);
  }

  /// The distance between ticks: 1, 2 or 5 times a power of ten, for about five ticks.
  double step(double least) const {
    const double rough = std::max((high - low) / 5, least);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    return power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
  }

  std::vector<double> ticks(double least_step) const {
    std::vector<double> values;
    if (logarithmic) {
      for (int exponent = 0; std::pow(10, exponent) <= high; ++exponent) {
        for (const int factor : {1, 2, 5}) {
          const double value = factor * std::pow(10, exponent);
          if (value >= low && value <= high && (factor == 1 || high / low < 1e3))
            values.push_back(value);
        }
      }
      return values.size() < 2 ? std::vector{low, high} : values;
    }
    const double size = step(least_step);
    for (auto n = std::llround(std::ceil(low / size - 1e-9));; ++n) {
      if (static_cast<double>(n) > high / size + 1e-9) return values;
      values.push_back(static_cast<double>(n) * size);
    }
  }
};

std::string label(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     escaped(text));
}

std::string grid_line(double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<path class="grid" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", x1, y1, x2, y2);
}

/// A chart under its title and its legend, and above what it leaves out.
std::string figure(const std::string& title, const std::string& left_out, double height,
                   const std::string& content, const std::string& legend = {}) {
  const std::string note =
      left_out.empty() ? "" : fmt::format("<small>Left out: {}.</small>", escaped(left_out));
  return fmt::format(R"(<figure><figcaption>{0}</figcaption>{1}<svg viewBox="0 0 {2} {3}" )"
                     R"(role="img" aria-label="{0}">{4}</svg>{5}</figure>)",
                     escaped(title), legend, kWidth, height, content, note);
}

std::string legend_of(const LineChart& chart) {
  std::string legend;
  for (std::size_t s = 0; s < chart.series.size(); ++s)
    legend += fmt::format(R"(<span><span class="s{}">&#9632;</span> {}</span> )",
                          s % kSeriesColours, escaped(chart.series[s].name));
  return fmt::format(R"(<div class="legend">{}</div>)", legend);
}

std::string shown(double value, LineChart::Values kind) {
  if (kind == LineChart::Values::counts) return with_commas(std::llround(value));
  return kind == LineChart::Values::rates ? fmt::format("{:.4g}%", 100 * value)
                                          : fmt::format("{:.4g}", value);
}

std::string draw_series(const LineChart& chart, std::size_t index, const Axis& x, const Axis& y) {
  const Series& series = chart.series[index];
  constexpr std::size_t kMostDots = 20;
  std::string path;
  std::string dots;
  for (const Point& point : series.points) {
    path += fmt::format("{}{:.1f} {:.1f}", path.empty() ? 'M' : 'L', x.pixel(point.x),
                        y.pixel(point.y));
    if (series.points.size() > kMostDots) continue;
    dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5"><title>{}: {}</title></circle>)",
                        x.pixel(point.x), y.pixel(point.y), with_commas(std::llround(point.x)),
                        shown(point.y, chart.values));
  }
  return fmt::format(R"(<g class="s{}"><path class="line" d="{}"/>{}</g>)", index % kSeriesColours,
                     path, dots);
}

}  // namespace

std::string escaped(const std::string& text) {
  return absl::StrReplaceAll(printable(text),
                             {{"<", "&#60;"}, {">", "&#62;"}, {"&", "&#38;"}, {"\"", "&#34;"}});
}

std::string render(const LineChart& whole) {
  const LineChart chart = without_gaps(whole);
  constexpr double kHeight = 300;
  constexpr double kLeastRateStep = 0.001;
  const bool counts = chart.values == LineChart::Values::counts;
  Axis x{.from_pixel = counts ? 84.0 : 56.0, .to_pixel = kWidth - 36, .logarithmic = chart.log_x};
  Axis y{.from_pixel = kHeight - 46, .to_pixel = 12};
  for (const Series& series : chart.series) {
    for (const Point& point : series.points) {
      x.include(point.x);
      y.include(point.y);
    }
  }
  if (counts) y.include(0);
  if (x.low > x.high)
    return figure(chart.title, chart.left_out, 30, label(0, 20, "start", "No lookups."),
                  legend_of(chart));
  const double step = y.step(counts ? 1 : kLeastRateStep);
  y.low = std::floor(y.low / step) * step;
  y.high = std::ceil(y.high / step) * step;

  std::string content = label(kWidth / 2, kHeight - 6, "middle", chart.x_label);
  for (const double tick : y.ticks(step)) {
    content += grid_line(x.from_pixel, y.pixel(tick), x.to_pixel, y.pixel(tick));
    content += label(x.from_pixel - 8, y.pixel(tick) + 4, "end", shown(tick, chart.values));
  }
  for (const double tick : x.ticks(1)) {
    content += grid_line(x.pixel(tick), y.from_pixel, x.pixel(tick), y.from_pixel + 5);
    content += label(x.pixel(tick), y.from_pixel + 20, "middle", with_commas(std::llround(tick)));
  }
  for (std::size_t s = 0; s < chart.series.size(); ++s) content += draw_series(chart, s, x, y);
  return figure(chart.title, chart.left_out, kHeight, content, legend_of(chart));
}

std::string render(const BarChart& chart) {
  constexpr double kRowHeight = 18;
  constexpr double kPixelsPerCharacter = 7;
  double names_width = 0;
  for (const Bar& bar : chart.bars) {
    names_width = std::max(names_width, static_cast<double>(bar.name.size()) * kPixelsPerCharacter);
  }
  Axis x{.from_pixel = std::min(names_width + 12, kWidth / 2), .to_pixel = kWidth - 100};
  x.include(0);
  for (const Bar& bar : chart.bars) x.include(bar.value);

  std::string content;
  double top = 2;
  for (const Bar& bar : chart.bars) {
    const double end = bar.value > 0 ? x.pixel(bar.value) : x.from_pixel;
    content += label(x.from_pixel - 8, top + 11, "end", bar.name);
    content +=
        fmt::format(R"(<rect class="s0" x="{:.1f}" y="{}" width="{:.1f}" height="13" rx="2"/>)",
                    x.from_pixel, top, end - x.from_pixel);
    content += label(end + 6, top + 11, "start", bar.label);
    top += kRowHeight;
  }
  return figure(chart.title, chart.left_out, top, content);
}

std::string render(const GanttChart& chart) {
  constexpr double kRowHeight = 20;
  constexpr double kPixelsPerCharacter = 5.8;
  constexpr double kThinnest = 0.5;
  const Axis x{0, chart.to_us - chart.from_us, 84, kWidth - 24};
  std::map<std::string, double> tops;
  for (const Timeline::Span& span : chart.timeline.spans) tops[span.stream];
  std::string content;
  double bottom = 2;
  for (auto& [stream, top] : tops) {
    top = std::exchange(bottom, bottom + kRowHeight);
    content += label(x.from_pixel - 8, top + 12, "end", stream);
  }
  for (const double tick : x.ticks(1)) {
    content += grid_line(x.pixel(tick), 0, x.pixel(tick), bottom + 4);
    content += label(x.pixel(tick), bottom + 18, "middle", with_commas(std::llround(tick)));
  }

  std::map<std::string, double> drawn_until;  // So that a pixel has a few spans at most.
  for (const auto& [name, stream, batch, start, end] : chart.timeline.spans) {
    const double left = x.pixel(std::max(start, chart.from_us) - chart.from_us);
    const double right = x.pixel(std::min(end, chart.to_us) - chart.from_us);
    if (right <= left || right < drawn_until[stream]) continue;
    const double width = std::max(kThinnest, right - left - kThinnest);
    drawn_until[stream] = left + width;
    content += fmt::format(
        R"(<rect class="s{}" x="{:.1f}" y="{}" width="{:.1f}" height="16"><title>{} of batch {}: {:.1f} us</title></rect>)",
        batch % kSeriesColours, left, tops[stream], width, escaped(name), batch, end - start);
    if (width > static_cast<double>(name.size()) * kPixelsPerCharacter + 4)
      content += fmt::format(R"(<text class="on-bar" x="{:.1f}" y="{}">{}</text>)", left + 2,
                             tops[stream] + 11.5, escaped(name));
  }
  return figure(chart.timeline.name, chart.left_out, bottom + 38,
                content + label(kWidth / 2, bottom + 34, "middle", "microseconds"));
}

}  // namespace embsim::report
