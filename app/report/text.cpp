#include "core/base/text.h"

#include <absl/strings/str_split.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <numeric>

#include "app/report/document.h"

namespace embsim::report {
namespace {

using Cells = std::vector<std::string>;
using Widths = std::vector<std::size_t>;

constexpr std::size_t kGap = 2;

/// Takes the first character off the text, and gives the columns that it takes.
std::size_t take_character(std::string_view& text) {
  std::size_t bytes = 0;
  UChar32 character = 0;
  U8_NEXT_OR_FFFD(text, bytes, text.size(), character);
  text.remove_prefix(bytes);
  if (u_charType(character) == U_NON_SPACING_MARK) return 0;
  const int kind = u_getIntPropertyValue(character, UCHAR_EAST_ASIAN_WIDTH);
  return kind == U_EA_WIDE || kind == U_EA_FULLWIDTH ? 2 : 1;
}

std::size_t total_of(const Widths& widths) {
  return std::accumulate(widths.begin(), widths.end(), kGap * widths.size()) - kGap;
}

/// Narrows the widest columns until all fit in a line, or until none is wider than `least`.
void narrow(Widths& widths, std::size_t least) {
  while (total_of(widths) > kTextWidth && std::ranges::max(widths) > least)
    --*std::ranges::max_element(widths);
}

/// Renders some of the columns of a table's `rows`. A cell that is too wide takes several lines.
std::string render_columns(const Table& table, const std::vector<Cells>& rows,
                           const std::vector<std::size_t>& columns, Widths widths) {
  narrow(widths, /*least=*/2);
  std::string text;
  for (const Cells& row : rows) {
    std::vector<Cells> pieces;
    for (const std::size_t column : columns)
      pieces.push_back(wrap(row[column], widths[pieces.size()]));
    for (std::size_t i = 0; i < std::ranges::max(pieces, {}, &Cells::size).size(); ++i) {
      std::string line;
      for (std::size_t c = 0; c < columns.size(); ++c) {
        const std::string piece = i < pieces[c].size() ? pieces[c][i] : "";
        const std::string padding(widths[c] - width_of(piece), ' ');
        line += table.is_right(columns[c]) ? padding + piece : piece + padding;
        line.append(kGap, ' ');
      }
      text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
    }
  }
  return text;
}

/// A table that is too wide first has its long cells wrapped. If that is not enough, it is split
/// into parts, which stand one below the other.
std::string render(const Table& table) {
  constexpr std::size_t kNeverWrapped = 30;
  std::vector<Cells> rows = table.rows;
  if (!table.header.empty()) rows.insert(rows.begin(), table.header);
  if (rows.empty()) return {};
  Widths widths(std::ranges::max(rows, {}, &Cells::size).size());
  for (Cells& row : rows) {
    row.resize(widths.size());
    for (std::size_t c = 0; c < row.size(); ++c) {
      row[c] = printable(row[c]);
      widths[c] = std::max(widths[c], width_of(row[c]));
    }
  }
  narrow(widths, kNeverWrapped);

  std::vector<std::string> parts;
  std::vector<std::size_t> columns;
  Widths own;
  for (std::size_t c = 0; c < widths.size(); ++c) {
    if (c > table.label_columns && total_of(own) + kGap + widths[c] > kTextWidth) {
      parts.push_back(render_columns(table, rows, columns, own));
      columns.resize(table.label_columns);
      own.resize(table.label_columns);
    }
    columns.push_back(c);
    own.push_back(widths[c]);
  }
  parts.push_back(render_columns(table, rows, columns, own));
  return joined(parts, "\n");
}

std::string render(const Paragraph& paragraph) {
  return joined(wrap(printable(paragraph.text), kTextWidth), "\n") + "\n";
}

std::string render(const Heading& heading) {
  const std::size_t width = std::min(width_of(printable(heading.text)), kTextWidth);
  return render(Paragraph{heading.text}) + std::string(width, '=') + "\n";
}

std::string render(const Code& code) {
  std::vector<std::string> lines = absl::StrSplit(code.text, '\n');
  for (std::string& line : lines) line = printable(line);
  return joined(lines, "\n");
}

std::string render(const Answers& answers) {
  constexpr std::string_view kIndent = "   ";
  std::vector<std::string> parts;
  for (const Answer& answer : answers.answers) {
    std::string& text = parts.emplace_back(render(
        Paragraph{fmt::format("{}. {} {}", parts.size() + 1, answer.question, answer.verdict)}));
    for (const std::string& line : wrap(printable(answer.reasons), kTextWidth - kIndent.size()))
      text += fmt::format("{}{}\n", kIndent, line);
  }
  return joined(parts, "\n");
}

/// A terminal shows no charts.
std::string render(const auto& /*chart*/) { return {}; }

}  // namespace

std::size_t width_of(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) width += take_character(text);
  return width;
}

std::vector<std::string> wrap(std::string_view text, std::size_t width) {
  std::vector<std::string> lines;
  while (true) {
    std::string_view rest = text;
    std::size_t end = 0;
    for (std::size_t used = 0; !rest.empty(); end = text.size() - rest.size()) {
      used += take_character(rest);
      if (used > width && end > 0) break;
    }
    if (end == text.size()) break;
    const std::size_t space = text.rfind(' ', end);
    const bool at_space = space != std::string_view::npos && space > 0;
    lines.emplace_back(text.substr(0, at_space ? space : end));
    text.remove_prefix(at_space ? space + 1 : end);
  }
  lines.emplace_back(text);
  return lines;
}

std::string to_text(const Document& document) {
  std::vector<std::string> parts;
  for (const Block& block : document) {
    if (std::holds_alternative<Details>(block)) break;
    std::string part = std::visit([](const auto& content) { return render(content); }, block);
    if (!part.empty()) parts.push_back(std::move(part));
  }
  return joined(parts, "\n");
}

}  // namespace embsim::report
