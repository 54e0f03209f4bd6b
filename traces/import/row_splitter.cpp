#include "traces/import/row_splitter.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/base/text.h"

namespace embsim {
namespace {

constexpr std::size_t kMostRowBytes = 16 << 20;
constexpr std::size_t kNone = std::string_view::npos;
constexpr const char* kCloseIt =
    "close the quoted field, and double any mark inside it; or pass `quotes=no`";

bool is_blank(char c) { return c == ' ' || c == '\t'; }

std::string_view trimmed(const char* first, const char* last) {
  while (first != last && is_blank(*first)) ++first;
  while (first != last && is_blank(last[-1])) --last;
  return {first, last};
}

/// A bit for each of 64 bytes, set where it is a mark.
std::uint64_t find_marks(const char* text, char first, char second) {
  using Bytes [[gnu::vector_size(16)]] = char;
  std::uint64_t bits = 0;
  for (int at = 0; at < 64; at += sizeof(Bytes)) {
    Bytes c;
    std::memcpy(&c, text + at, sizeof c);
    const auto marks =
        (c == first) | (c == second) | (c == '\n') | (c == '\r') | (c == '"') | (c == 0);
    // The product gathers a bit from each byte of a word in its top byte.
    for (int half = 0;
         const std::uint64_t word : std::bit_cast<std::array<std::uint64_t, 2>>(marks)) {
      bits |= (word & 0x0101010101010101) * 0x0102040810204080 >> 56 << (at + 8 * half++);
    }
  }
  return bits;
}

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
  source_.take(skipped_bytes);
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
    text.resize(kept + source_.read({&text[kept], wanted}));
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
    return {std::move(once), blocks.source_.share_read()};
  };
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
    if (!is_blank(before.back())) break;
    if (delimiter == " ") return true;
    before.remove_suffix(1);
  }
  return before.empty() || before.back() == '\n' || before.back() == '\r';
}

inline std::size_t RowSplitter::Marks::next() {
  while (bits == 0) bits = find_marks(text + (window += 64), first, second);
  const std::size_t position = window + std::countr_zero(bits);
  bits &= bits - 1;
  return position;
}

RowSplitter::RowSplitter(TextBlock block, const Syntax& syntax, std::string name)
    : text_(std::move(block.text)),
      size_(text_.size()),
      name_(std::move(name)),
      doubled_(syntax.delimiter.size() == 2),
      spaces_(syntax.delimiter == " "),
      quotes_(syntax.quotes),
      line_(block.first_line) {
  text_.append(64, '\0');
  const char first = syntax.delimiter.empty() ? '\n' : syntax.delimiter.front();
  marks_ = {text_.data(), first, spaces_ ? '\t' : first};
}

bool RowSplitter::next_row() {
  while (at_ < size_) {
    split_row();
    if (!std::ranges::all_of(fields(), &std::string_view::empty)) return true;
    // So pandas writes a missing value if there is only one column.
    const std::size_t start = count_ == 1 ? fields_[0].data() - text_.data() : 0;
    if (start > 0 && text_[start - 1] == '"') return true;
    empty_rows_ += count_ > 1 ? 1 : 0;
  }
  return false;
}

Error RowSplitter::error(const std::string& cause, const std::string& hint) const {
  return {fmt::format("{}:{}", name_, row_line_), cause, hint};
}

void RowSplitter::split_row() {
  const char* text = text_.data();
  Marks marks = marks_;
  std::size_t start = at_;
  std::size_t count = 0;
  std::string_view quoted;  // Null unless this field is.
  row_line_ = line_;
  for (bool ends_row = false; !ends_row;) {
    std::size_t mark = marks.next();
    // Most fields are bare, and end at a delimiter of one character.
    if (!doubled_ && !spaces_ && quoted.data() == nullptr) {
      const auto is_padding = [&](char c) {
        return (c == ' ') | ((c == '\t') & (marks.first != '\t'));
      };
      std::string_view* fields = fields_.data();
      for (const std::size_t room = marks.first == '\n' ? 0 : fields_.size();
           text[mark] == marks.first && count < room; mark = marks.next()) {
        if (is_padding(text[start]) | is_padding(text[mark - (mark > 0 ? 1 : 0)])) break;
        fields[count++] = {text + start, mark - start};
        start = mark + 1;
      }
    }
    const char c = text[mark];
    if (c == 0) fail_on_zero();
    if (c == '"') {
      if (quotes_ && quoted.data() == nullptr && trimmed(text + start, text + mark).empty()) {
        Marks inside = marks;
        std::size_t after = 0;
        quoted = unquote(mark, inside, after);
        marks = inside;
        start = after;
      }
      continue;
    }
    ends_row = c == '\n' || c == '\r';
    if (doubled_ && !ends_row && text[mark + 1] != c) continue;

    std::string_view field = trimmed(text + start, text + mark);
    if (quoted.data() != nullptr) {
      if (!field.empty()) throw error("text follows the end of a quoted field", kCloseIt);
      field = trimmed(quoted.data(), quoted.data() + quoted.size());
    }
    if (count == fields_.size()) make_room();
    fields_[count] = field;
    count += spaces_ && field.empty() && quoted.data() == nullptr ? 0 : 1;
    quoted = {};
    if (ends_row ? c == '\r' && text[mark + 1] == '\n' : doubled_) mark = marks.next();
    start = mark + 1;
  }
  marks_ = marks;
  at_ = start;
  count_ = count;
  ++line_;
}

/// Halves doubled quotation marks in place, which changes only bytes that `marks` has passed.
std::string_view RowSplitter::unquote(std::size_t opening, Marks& marks, std::size_t& after) {
  char* text = text_.data();
  char* end = text + opening + 1;
  for (after = opening + 1;;) {
    const std::size_t mark = marks.next();
    if (mark >= size_) throw error("a quoted field never ends", kCloseIt);
    const char c = text[mark];
    if (c == 0) fail_on_zero();
    line_ += c == '\n' || (c == '\r' && text[mark + 1] != '\n') ? 1 : 0;
    if (c != '"') continue;
    std::memmove(end, text + after, mark - after);
    end += mark - after;
    after = mark + 1;
    if (text[after] != '"') return {text + opening + 1, end};
    marks.next();
  }
}

void RowSplitter::make_room() {
  if (std::ssize(fields_) >= kMostColumns) {
    throw error("has more than 65,536 fields",
                "check the delimiter, and that the file has line ends");
  }
  fields_.resize(std::max<std::size_t>(64, 2 * fields_.size()));
}

void RowSplitter::fail_on_zero() const {
  throw error("holds a zero byte, so it is not text",
              "check that the file is whole; for UTF-16 without a mark, pass `encoding=utf-16le`");
}

}  // namespace embsim
