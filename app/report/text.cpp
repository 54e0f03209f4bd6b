#include "core/base/text.h"

#include <absl/strings/str_split.h>

#include <algorithm>

#include "app/report/document.h"

namespace embsim::report {
namespace {

/// A text's length in characters, and not in bytes.
std::size_t width_of(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xc0) != 0x80; });
}

std::string render(const Heading& heading) {
  return fmt::format("{}\n{}\n", heading.text, std::string(width_of(heading.text), '='));
}

std::string render(const Paragraph& paragraph) { return printable(paragraph.text) + "\n"; }

std::string render(const Code& code) {
  std::vector<std::string> lines = absl::StrSplit(code.text, '\n');
  for (std::string& line : lines) line = printable(line);
  return joined(lines, "\n");
}

std::string render(const Table& table) {
  std::vector<std::vector<std::string>> lines = table.rows;
  if (!table.header.empty()) lines.insert(lines.begin(), table.header);
  std::vector<std::size_t> widths;
  for (auto& cells : lines) {
    widths.resize(std::max(widths.size(), cells.size()));
    for (std::size_t c = 0; c < cells.size(); ++c) {
      cells[c] = printable(cells[c]);
      widths[c] = std::max(widths[c], width_of(cells[c]));
    }
  }

  std::string text;
  for (const auto& cells : lines) {
    std::string line;
    for (std::size_t c = 0; c < cells.size(); ++c) {
      const std::string padding(widths[c] - width_of(cells[c]), ' ');
      line += (table.is_right(c) ? padding + cells[c] : cells[c] + padding) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

/// A terminal shows no charts.
std::string render(const auto& /*chart*/) { return {}; }

}  // namespace

std::vector<Table> split_to_fit(const Table& table) {
  constexpr std::size_t kMostWidth = 100;
  const auto column_width = [&](std::size_t column) {
    std::size_t width = width_of(table.header[column]);
    for (const auto& row : table.rows) width = std::max(width, width_of(row[column]));
    return width;
  };
  const auto append = [&](std::size_t column, Table& part) {
    part.alignment += table.is_right(column) ? 'r' : 'l';
    part.header.push_back(table.header[column]);
    part.rows.resize(table.rows.size());
    for (std::size_t r = 0; r < part.rows.size(); ++r)
      part.rows[r].push_back(table.rows[r][column]);
  };
  std::vector<Table> parts;
  std::size_t width = kMostWidth;
  for (std::size_t column = 1; column < table.header.size(); ++column) {
    const std::size_t more = 2 + column_width(column);
    if (width + more > kMostWidth) {
      append(0, parts.emplace_back());
      width = column_width(0);
    }
    append(column, parts.back());
    width += more;
  }
  return parts;
}

std::string to_text(const Document& document) {
  std::vector<std::string> parts;
  for (const Block& block : document) {
    const auto* table = std::get_if<Table>(&block);
    const auto is_full = [&](const auto& row) { return row.size() == table->header.size(); };
    if (table != nullptr && table->header.size() > 2 && std::ranges::all_of(table->rows, is_full)) {
      for (const Table& part : split_to_fit(*table)) parts.push_back(render(part));
      continue;
    }
    std::string part = std::visit([](const auto& content) { return render(content); }, block);
    if (!part.empty()) parts.push_back(std::move(part));
  }
  return joined(parts, "\n");
}

}  // namespace embsim::report
