#include "traces/import/row_splitter.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/base/text.h"

namespace embsim {
namespace {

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

}  // namespace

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
