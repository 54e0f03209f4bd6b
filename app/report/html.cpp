#include <absl/strings/str_split.h>

#include <utility>

#include "app/report/svg.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace embsim::report {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --ink: #1c2128; --soft: #59636e; --rule: #d8dee4; --page: #fff; }
:root { --card: #f6f8fa; --muted: #aeb7c2; --warn: #fff6dd; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e3e8ee; --soft: #9aa4af; --rule: #353c45; --page: #14181d; }
  :root { --card: #1b2027; --muted: #56606c; --warn: #342b12; }
}
body { max-width: 62rem; margin: 1.5rem auto; padding: 0 1rem; background: var(--page);
       color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: break-word; }
h1 { font-size: 1.6rem; line-height: 1.25; margin: 0 0 .6rem; }
h2 { font-size: 1.2rem; margin-top: 2rem; }
pre { padding: .7rem 1rem; background: var(--card); border-radius: 6px; font-size: 13px; }
pre, .table, .wide { overflow-x: auto; }
.table { margin: 1rem 0; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .7rem; border-bottom: 1px solid var(--rule); text-align: left; }
th { color: var(--soft); vertical-align: bottom; }
td { vertical-align: top; white-space: nowrap; }
td.long { white-space: normal; min-width: 12rem; }
.r { text-align: right; }
.warnings { margin: 1rem 0; padding: .1rem 1rem; background: var(--warn); border-radius: 6px; }
.warnings p { margin: .5rem 0; }
details { border-top: 1px solid var(--rule); }
summary { padding: .6rem 0; font-weight: 600; cursor: pointer; }

.answers { display: grid; gap: 1rem; grid-template-columns: minmax(0, 1fr); }
.answers section { padding: .9rem 1.1rem; border: 1px solid var(--rule); border-radius: 8px; }
.answers h2 { margin: 0; font-size: 1rem; color: var(--soft); }
.answers strong { display: block; font-size: 1.2rem; line-height: 1.3; }
.answers header p { margin: .4rem 0 0; font-size: 14px; }
.answers figure { margin: .8rem 0 0; }
@media (min-width: 50rem) {
  .answers section { display: grid; gap: 2rem; grid-template-columns: 1fr 1fr; }
  .answers figure { margin: 0; }
}

figure { margin: 1.5rem 0; }
figure:not(:has(.wide)) { max-width: 45rem; }
figcaption { font-weight: 600; margin-bottom: .2rem; }
small, .x-label, .y-label { color: var(--soft); font-size: 13px; }
.x-label { margin: 0; text-align: center; }
.legend { font-size: 13px; margin-bottom: .2rem; }
.legend span { display: inline-block; margin-right: .8rem; }
.legend i { display: inline-block; width: .7rem; height: .7rem; margin-right: .3rem; }
i { background: currentColor; border-radius: 2px; }
.legend .dashed { background: repeating-linear-gradient(90deg, currentColor 0 3px, #0000 0 5px); }
.bars { display: grid; grid-template-columns: fit-content(50%) 1fr; gap: .3rem .6rem;
        align-items: center; font-size: 13px; line-height: 1.25; }
.bars span { text-align: right; overflow-wrap: anywhere; }
.bars div { display: flex; align-items: center; gap: 1ch; white-space: nowrap; }
.bars i { flex: none; height: 1rem; }
.bars .x-label { grid-column: 2; text-align: left; }
.plot { margin-right: 1.3rem; }
.wide .plot { min-width: 40rem; }
@media (max-width: 40rem) {
  th, td { padding: .15rem .4rem; }
  .wide .x-label { text-align: left; }
}
svg { display: block; overflow: visible; }
svg text { fill: var(--soft); font-size: 12px; }
svg line { stroke: var(--rule); }
svg path { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round;
           vector-effect: non-scaling-stroke; }
svg circle, svg rect { fill: currentColor; }
svg.span { overflow: hidden; }
svg.span text { fill: #fff; font-size: 11px; }
.muted { color: var(--muted); }
.s0 { color: #3b82d6; } .s1 { color: #e08214; } .s2 { color: #2a9d74; } .s3 { color: #d6508f; }
.s4 { color: #8c6bd8; } .s5 { color: #a08c1a; } .s6 { color: #2aa6bd; } .s7 { color: #d9534a; }
)";

std::string render(const Heading& heading) {
  return fmt::format("<h2>{}</h2>", escaped(heading.text));
}

std::string render(const Paragraph& paragraph) {
  return fmt::format("<p>{}</p>", escaped(paragraph.text));
}

std::string render(const Code& code) {
  std::vector<std::string> lines = absl::StrSplit(code.text, '\n');
  for (std::string& line : lines) line = escaped(line);
  return fmt::format(R"(<pre>{}</pre>)", joined(lines, "\n"));
}

std::string render(const Table& table) {
  constexpr std::size_t kNeverWrapped = 30;
  const auto row = [&](const std::vector<std::string>& cells, const char* tag) {
    std::string html = "<tr>";
    for (std::size_t c = 0; c < cells.size(); ++c) {
      const char* style = table.is_right(c)                 ? R"( class="r")"
                          : cells[c].size() > kNeverWrapped ? R"( class="long")"
                                                            : "";
      html += fmt::format("<{0}{1}>{2}</{0}>", tag, style, escaped(cells[c]));
    }
    return html + "</tr>\n";
  };
  std::string rows = table.header.empty() ? "" : row(table.header, "th");
  for (const auto& cells : table.rows) rows += row(cells, "td");
  return fmt::format(R"(<div class="table"><table>{}</table></div>)", rows);
}

std::string render(const Answers& answers) {
  std::string html;
  for (const Answer& answer : answers.answers) {
    html += fmt::format(
        "<section><header><h2>{}</h2><strong>{}</strong><p>{}</p></header>{}</section>\n",
        escaped(answer.question), escaped(answer.verdict), escaped(answer.reasons),
        std::visit([](const auto& chart) { return report::render(chart); }, answer.chart));
  }
  return fmt::format(R"(<div class="answers">{}</div>)", html);
}

/// Opens the part, which `to_html` closes.
std::string render(const Details& details) {
  return fmt::format("<details><summary>{}</summary>", escaped(details.title));
}

std::string render_warnings(const std::vector<std::string>& warnings) {
  if (warnings.empty()) return "";
  std::string html;
  for (const std::string& warning : warnings)
    html += fmt::format("<p><strong>Warning:</strong> {}.</p>\n", escaped(warning));
  return fmt::format("<aside class=\"warnings\">{}</aside>\n", html);
}

}  // namespace

bool is_report(const std::filesystem::path& path) {
  constexpr std::size_t kPastAnyTitle = 1 << 22;
  const std::string mark = fmt::format("</title>\n<style>{}", kStyle.substr(0, 60));
  return read_start(path, kPastAnyTitle).find(mark) != std::string::npos;
}

std::string to_html(const std::string& title, const Document& document,
                    const std::vector<std::string>& warnings) {
  std::string body = render_warnings(warnings);
  std::string_view end_of_part;
  for (const Block& block : document) {
    if (std::holds_alternative<Details>(block)) body += std::exchange(end_of_part, "</details>\n");
    body += std::visit([](const auto& content) { return render(content); }, block) + "\n";
  }
  body += end_of_part;
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title>
<style>{1}</style>
</head>
<body>
<h1>{0}</h1>
{2}</body>
</html>
)",
                     escaped(title), kStyle, body);
}

}  // namespace embsim::report
