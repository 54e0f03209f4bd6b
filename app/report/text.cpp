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

std::string to_text(const Document& document) {
  std::vector<std::string> parts;
  for (const Block& block : document) {
    std::string part = std::visit([](const auto& content) { return render(content); }, block);
    if (!part.empty()) parts.push_back(std::move(part));
  }
  return joined(parts, "\n");
}

}  // namespace embsim::report
