#include <absl/strings/str_split.h>

#include "app/report/svg.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace embsim::report {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --ink: #1c2128; --soft: #59636e; --rule: #d8dee4; --page: #fff; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e3e8ee; --soft: #9aa4af; --rule: #353c45; --page: #14181d; }
}
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem; background: var(--page);
       color: var(--ink); font: 15px/1.5 system-ui, sans-serif; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid var(--rule); }
.table { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .7rem; border-bottom: 1px solid var(--rule); text-align: left; }
th { color: var(--soft); }
.r { text-align: right; }
figure { margin: 1.5rem 0; max-width: 720px; }
figcaption { font-weight: 600; margin-bottom: .3rem; }
.legend > span { margin-right: 1rem; font-size: 13px; white-space: nowrap; }
svg text { fill: var(--soft); font-size: 12px; }
svg .on-bar { fill: #fff; font-size: 10px; pointer-events: none; }
svg .grid { stroke: var(--rule); }
svg .line { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round; }
svg circle, svg rect { fill: currentColor; }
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
  return fmt::format(R"(<pre class="table">{}</pre>)", joined(lines, "\n"));
}

std::string render(const Table& table) {
  const auto row = [&](const std::vector<std::string>& cells, const char* tag) {
    std::string html = "<tr>";
    for (std::size_t c = 0; c < cells.size(); ++c) {
      html += fmt::format("<{0}{1}>{2}</{0}>", tag, table.is_right(c) ? R"( class="r")" : "",
                          escaped(cells[c]));
    }
    return html + "</tr>\n";
  };
  std::string rows = table.header.empty() ? "" : row(table.header, "th");
  for (const auto& cells : table.rows) rows += row(cells, "td");
  return fmt::format(R"(<div class="table"><table>{}</table></div>)", rows);
}

}  // namespace

bool is_report(const std::filesystem::path& path) {
  constexpr std::size_t kPastAnyTitle = 1 << 22;
  const std::string mark = fmt::format("</title>\n<style>{}", kStyle.substr(0, 60));
  return read_start(path, kPastAnyTitle).find(mark) != std::string::npos;
}

std::string to_html(const std::string& title, const Document& document) {
  std::string body;
  for (const Block& block : document) {
    body += std::visit([](const auto& content) { return render(content); }, block) + "\n";
  }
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
