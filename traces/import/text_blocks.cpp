#include <algorithm>

#include "core/base/text.h"
#include "traces/import/row_splitter.h"

namespace embsim {
namespace {

constexpr std::size_t kMostRowBytes = 16 << 20;
constexpr std::size_t kNone = std::string_view::npos;

/// Counts line ends. The text must be followed by a byte that can be read.
std::int64_t count_lines(std::string_view text) {
  constexpr std::size_t kRun = 240;  // A byte can count that many, so the loop vectorises well.
  std::int64_t lines = 0;
  for (std::size_t first = 0; first < text.size(); first += kRun) {
    const char* run = &text[first];
    std::uint8_t ends = 0;
    for (std::size_t i = 0; i < std::min(kRun, text.size() - first); ++i) {
      ends += (run[i] == '\n') | ((run[i] == '\r') & (run[i + 1] != '\n'));
    }
    lines += ends;
  }
  return lines;
}

}  // namespace

TextBlocks::TextBlocks(const Input& input, Syntax syntax, std::size_t skipped_bytes,
                       std::int64_t first_line)
    : name_(input.name), source_(open_text(input)), syntax_(std::move(syntax)), line_(first_line) {
  source_->take(skipped_bytes);
}

TextBlock TextBlocks::next() {
  TextBlock block{std::move(rest_), line_};
  std::string& text = block.text;
  rest_.clear();
  for (std::size_t end = 0; end == 0;) {
    const std::size_t kept = text.size();
    if (kept > kMostRowBytes) {
      throw Error(fmt::format("{}:{}", name_, line_), "the row is longer than 16 MiB",
                  "look for a quotation mark that is never closed");
    }
    const std::size_t wanted = std::clamp(kept, block_bytes_, 4 * block_bytes_);
    text.reserve(kept + wanted + 128);  // A parser pads the text.
    text.resize(kept + wanted);
    text.resize(kept + source_->read({&text[kept], wanted}));
    if (text.size() < kept + wanted) {
      if (!text.empty() && text.back() != '\n') text += '\n';
      break;
    }
    end = end_of_whole_rows(text);
    if (end == 0) continue;
    rest_ = text.substr(end);
    text.resize(end);
  }
  block.lines = count_lines(text);
  line_ += block.lines;
  return block;
}

std::function<Block()> TextBlocks::parsed_by(std::function<void(TextBlock, Converter&)> parse,
                                             std::size_t columns) && {
  block_bytes_ = std::max(block_bytes_, 128 * columns);
  const auto use = std::make_shared<const decltype(parse)>(std::move(parse));
  return [use, blocks = std::move(*this)]() mutable -> Block {
    TextBlock block = blocks.next();
    if (block.text.empty()) return {};
    auto once = [use, text = std::move(block)](Converter& converter) mutable {
      (*use)(std::move(text), converter);
    };
    return {std::move(once), blocks.source_->share_read()};
  };
}

void for_each_line(const TextBlock& block,
                   const std::function<void(std::string_view, std::int64_t)>& use) {
  std::string_view rest = block.text;
  for (std::int64_t number = block.first_line; !rest.empty(); ++number) {
    const std::string_view line(
        rest.begin(), std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; }));
    rest.remove_prefix(line.size() + (rest.substr(line.size()).starts_with("\r\n") ? 2 : 1));
    if (line.find_first_not_of(" \t") != kNone) use(line, number);
  }
}

std::size_t TextBlocks::end_of_whole_rows(std::string_view text) const {
  if (text.ends_with('\r')) text.remove_suffix(1);  // The LF of a CRLF may be yet to come.
  std::size_t end = 0;
  for (std::size_t outside = 0; outside < text.size();) {
    std::size_t quote = syntax_.quotes ? text.find('"', outside) : kNone;
    while (quote != kNone && !opens_field(text.substr(0, quote))) quote = text.find('"', quote + 1);
    const std::size_t line_end = text.substr(outside, quote - outside).find_last_of("\r\n");
    if (line_end != kNone) end = outside + line_end + 1;
    // Past the field, in which each quotation mark is doubled.
    while (quote < text.size() && text[quote] == '"') {
      const std::size_t closing = text.find('"', quote + 1);
      quote = closing == kNone ? kNone : closing + 1;
    }
    outside = quote;
  }
  return end;
}

bool TextBlocks::opens_field(std::string_view before) const {
  const std::string_view delimiter = syntax_.delimiter;
  while (!before.empty()) {
    if (!delimiter.empty() && before.ends_with(delimiter)) return true;
    if (before.back() != ' ' && before.back() != '\t') break;
    if (delimiter == " ") return true;
    before.remove_suffix(1);
  }
  return before.empty() || before.back() == '\n' || before.back() == '\r';
}

}  // namespace embsim
