#include "app/report/svg.h"

#include <absl/strings/str_replace.h>

#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "core/base/text.h"

// A chart takes the width of its page, and its text keeps its size. For that, places across a chart
// are in percent of its plot, and places down it are in pixels. Labels hang over the plot's edges.

namespace embsim::report {
namespace {

/// The most that a label's character takes, in pixels.
constexpr double kCharacterWidth = 7.5;

/// Maps a range of values to a range of places.
struct Axis {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
  double from = 0;
  double to = 100;
  bool logarithmic = false;

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  double place(double value) const {
    if (low == high) return (from + to) / 2;
    const double share =
        logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
    return std::lerp(from, to, share);
  }

  /// The distance between ticks: 1, 2 or 5 times a power of ten, for about five ticks.
  double step(double least) const {
    const double rough = std::max((high - low) / 5, least);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    return power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
  }

  std::vector<double> ticks(double least_step) const {
    if (low == high) return {low};
    std::vector<double> values;
    if (logarithmic) {
      const double decades = std::log10(high / low);
      const int stride = 1 + static_cast<int>(decades / 7);
      for (int exponent = 0; std::pow(10, exponent) <= high; exponent += stride) {
        for (const int factor : {1, 2, 5}) {
          const double value = factor * std::pow(10, exponent);
          if (value >= low && value <= high && (factor == 1 || decades < 2.1))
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

/// Writes a whole number for a tick: 20,000 as "20k", and 1,500,000 as "1.5M".
std::string short_count(double value) {
  for (const auto& [unit, letter] : {std::pair(1e12, 'T'), {1e9, 'G'}, {1e6, 'M'}, {1e3, 'k'}}) {
    if (value >= unit && std::fmod(value, unit / 100) == 0)
      return fmt::format("{:g}{}", value / unit, letter);
  }
  return with_commas(std::llround(value));
}

std::string shown(double value, LineChart::Values kind) {
  if (kind == LineChart::Values::counts) return short_count(value);
  return kind == LineChart::Values::rates ? fmt::format("{:.4g}%", 100 * value)
                                          : fmt::format("{:.4g}", value);
}

std::string left_label(double y, const std::string& text) {
  return fmt::format(R"(<text x="-8" y="{:.1f}" text-anchor="end">{}</text>)", y + 4,
                     escaped(text));
}

/// Draws the ticks of an x axis below `bottom`, each with a line that rises to `top`.
std::string x_ticks(const Axis& x, double top, double bottom) {
  std::string content;
  for (const double tick : x.ticks(1)) {
    content += fmt::format(R"(<line x1="{0:.2f}%" x2="{0:.2f}%" y1="{1}" y2="{2}"/>)"
                           R"(<text x="{0:.2f}%" y="{3}" text-anchor="middle">{4}</text>)",
                           x.place(tick), top, bottom + 5, bottom + 19, short_count(tick));
  }
  return content;
}

/// Gives a plot above the label of its x axis, with room on its left for labels of `characters`.
std::string plot(const std::string& title, std::size_t characters, double bottom,
                 const std::string& content, const std::string& x_label) {
  return fmt::format(R"(<div class="plot" style="margin-left:{:.0f}px"><svg width="100%" )"
                     R"(height="{}" role="img" aria-label="{}">{}</svg>)"
                     R"(<div class="x-label">{}</div></div>)",
                     static_cast<double>(characters) * kCharacterWidth + 10, bottom + 24,
                     escaped(title), content, escaped(x_label));
}

/// Gives a chart under its title, and above what it leaves out.
std::string figure(const std::string& title, const std::string& content,
                   const std::string& left_out) {
  const std::string note =
      left_out.empty() ? "" : fmt::format("<small>Left out: {}.</small>", escaped(left_out));
  return fmt::format("<figure><figcaption>{}</figcaption>{}{}</figure>", escaped(title), content,
                     note);
}

std::string legend_entry(std::size_t colour, const std::string& name, bool in_dashes = false) {
  return fmt::format(R"(<span><i class="s{}{}"></i>{}</span> )", colour % kSeriesColours,
                     in_dashes ? " dashed" : "", escaped(name));
}

/// Whether a series repeats an earlier one's colour, and so is drawn in dashes.
bool is_dashed(std::size_t series) { return series >= kSeriesColours; }

std::string draw_series(const LineChart& chart, std::size_t index, const Axis& x, const Axis& y) {
  const Series& series = chart.series[index];
  constexpr std::size_t kMostDots = 20;
  std::string path;
  std::string dots;
  for (const Point& point : series.points) {
    path += fmt::format("{}{:.2f} {:.1f}", path.empty() ? 'M' : 'L', x.place(point.x),
                        y.place(point.y));
    if (series.points.size() > kMostDots) continue;
    dots += fmt::format(
        R"(<circle cx="{:.2f}%" cy="{:.1f}" r="3.5"><title>{} at {}: {}</title></circle>)",
        x.place(point.x), y.place(point.y), escaped(series.name),
        with_commas(std::llround(point.x)), shown(point.y, chart.values));
  }
  // A path takes no percentages, so it lies in a drawing 100 wide that is stretched over the plot.
  return fmt::format(
      R"(<g class="s{0}"><svg viewBox="0 0 100 {1}" height="{1}" preserveAspectRatio="none">)"
      R"(<path{2} d="{3}"/></svg>{4}</g>)",
      index % kSeriesColours, y.from, is_dashed(index) ? R"( stroke-dasharray="5 4")" : "", path,
      dots);
}

}  // namespace

std::string escaped(const std::string& text) {
  return absl::StrReplaceAll(printable(text),
                             {{"<", "&#60;"}, {">", "&#62;"}, {"&", "&#38;"}, {"\"", "&#34;"}});
}

std::string render(const LineChart& whole) {
  const LineChart chart = without_gaps(whole);
  constexpr double kBottom = 190;
  constexpr double kLeastRateStep = 0.001;
  const bool counts = chart.values == LineChart::Values::counts;
  Axis x{.logarithmic = chart.log_x};
  Axis y{.from = kBottom, .to = 10};
  std::string legend;
  for (std::size_t s = 0; s < chart.series.size(); ++s) {
    legend += legend_entry(s, chart.series[s].name, is_dashed(s));
    for (const Point& point : chart.series[s].points) {
      x.include(point.x);
      y.include(point.y);
    }
  }
  legend = fmt::format(R"(<div class="legend">{}</div>)", legend);
  if (x.low > x.high) return figure(chart.title, legend + "<p>No lookups.</p>", chart.left_out);
  if (counts) y.include(0);
  const double step = y.step(counts ? 1 : kLeastRateStep);
  y.low = std::floor(y.low / step) * step;
  y.high = std::ceil(y.high / step) * step;

  std::string content = x_ticks(x, kBottom, kBottom);
  std::size_t widest = 0;
  for (const double tick : y.ticks(step)) {
    const std::string text = shown(tick, chart.values);
    widest = std::max(widest, text.size());
    content += fmt::format(R"(<line x2="100%" y1="{0:.1f}" y2="{0:.1f}"/>)", y.place(tick)) +
               left_label(y.place(tick), text);
  }
  for (std::size_t s = 0; s < chart.series.size(); ++s) content += draw_series(chart, s, x, y);
  return figure(chart.title,
                fmt::format(R"({}<div class="y-label">{}</div>{})", legend, escaped(chart.y_label),
                            plot(chart.title, widest + 1, kBottom, content, chart.x_label)),
                chart.left_out);
}

std::string render(const BarChart& chart) {
  double longest = 0;
  std::size_t widest = 0;
  for (const Bar& bar : chart.bars) {
    if (std::isfinite(bar.value)) longest = std::max(longest, bar.value);
    widest = std::max(widest, bar.label.size());
  }
  const bool has_mark = std::ranges::any_of(chart.bars, &Bar::is_marked);
  std::string rows;
  for (const Bar& bar : chart.bars) {
    const double share = bar.value > 0 ? std::min(1.0, bar.value / longest) : 0;
    rows += fmt::format(R"(<span>{}</span><div><i class="{}" style="width:{}"></i>{}</div>)",
                        escaped(bar.name), has_mark && !bar.is_marked ? "muted" : "s0",
                        fmt::format("calc((100% - {}ch) * {:.4f})", widest + 2, share),
                        escaped(bar.label));
  }
  return figure(chart.title,
                fmt::format(R"(<div class="bars">{}<p class="x-label">{}</p></div>)", rows,
                            escaped(chart.x_label)),
                chart.left_out);
}

std::string render(const GanttChart& chart) {
  constexpr double kRowHeight = 22;
  // These two are in percent, for a plot as wide as on a laptop.
  constexpr double kNameCharacterWidth = 0.75;
  constexpr double kThinnest = 0.07;
  const Axis x{.low = 0, .high = chart.to_us - chart.from_us};
  std::map<std::string, double> tops;
  for (const Timeline::Span& span : chart.timeline.spans) tops[span.stream];
  std::string content;
  double bottom = 2;
  std::size_t widest = 0;
  for (auto& [stream, top] : tops) {
    top = std::exchange(bottom, bottom + kRowHeight);
    widest = std::max(widest, stream.size());
    content += left_label(top + 9, stream);
  }
  content += x_ticks(x, 0, bottom);

  std::map<std::string, double> drawn_until;  // So that a pixel has a few spans at most.
  std::set<std::int64_t> batches;
  for (const auto& [name, stream, batch, start, end] : chart.timeline.spans) {
    const double left = x.place(std::max(start, chart.from_us) - chart.from_us);
    const double right = x.place(std::min(end, chart.to_us) - chart.from_us);
    if (right <= left || right < drawn_until[stream]) continue;
    const double width = std::max(kThinnest, right - left - kThinnest);
    drawn_until[stream] = left + width;
    batches.insert(batch);
    const bool has_room = width > static_cast<double>(name.size() + 1) * kNameCharacterWidth;
    content += fmt::format(
        R"(<svg class="span s{}" x="{:.2f}%" y="{}" width="{:.2f}%" height="18">)"
        R"(<title>{} of batch {}: {:.1f} us</title><rect width="100%" height="18"/>{}</svg>)",
        batch % kSeriesColours, left, tops[stream], width, escaped(name), batch, end - start,
        has_room ? fmt::format(R"(<text x="3" y="13">{}</text>)", escaped(name)) : "");
  }
  std::string legend;
  for (const std::int64_t batch : batches)
    legend += legend_entry(batch, fmt::format("batch {}", batch));
  return figure(
      chart.timeline.name,
      fmt::format(R"(<div class="legend">{}</div><div class="y-label">stream</div>)"
                  R"(<div class="wide">{}</div>)",
                  legend, plot(chart.timeline.name, widest, bottom, content, "microseconds")),
      chart.left_out);
}

}  // namespace embsim::report
