#include "traces/import/delimited_reader.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <array>

#include "core/text.h"
#include "embsim/error.h"

namespace embsim {

using namespace std::string_view_literals;

DelimitedReader::DelimitedReader(const std::filesystem::path& path, std::optional<char> delimiter)
    : name_(path.string()), source_(path), buffer_(1 << 20) {
  refill();
  require_text();
  delimiter_ = static_cast<unsigned char>(delimiter ? *delimiter : detect_delimiter());
  if (!read_row()) throw Error(name_, "is empty", "the first line must name the columns");
  for (std::size_t c = 0; c < field_ends_.size(); ++c) header_.emplace_back(field(c));
}

std::size_t DelimitedReader::column(const std::string& name) const {
  for (const bool exact : {true, false}) {
    const auto matches = [&](const std::string& title) {
      return exact ? title == name : absl::EqualsIgnoreCase(title, name);
    };
    const auto count = std::count_if(header_.begin(), header_.end(), matches);
    if (count == 1) return std::find_if(header_.begin(), header_.end(), matches) - header_.begin();
    if (count > 1) {
      throw Error(name_, formatted("has {} columns named {}", count, in_quotes(name)),
                  "rename all but one of them");
    }
  }
  throw Error(name_, formatted("has no column {}", in_quotes(name)),
              "its first line names " + column_names());
}

std::string DelimitedReader::column_names() const {
  constexpr std::size_t kShown = 50;
  std::vector<std::string> names;
  for (std::size_t c = 0; c < std::min(header_.size(), kShown); ++c) {
    names.push_back(in_quotes(header_[c]));
  }
  return joined(names) + (header_.size() > kShown ? ", ..." : "");
}

bool DelimitedReader::next_row() {
  if (!read_row()) return false;
  if (field_ends_.size() != header_.size()) {
    throw Error(place(),
                formatted("has {}, but the header has {}",
                          counted(std::ssize(field_ends_), "field"), header_.size()),
                "quote any field that holds the delimiter, and check that the file is whole");
  }
  for (std::size_t c = 0; c < header_.size(); ++c) {
    if (field(c) != header_[c]) return true;
  }
  throw Error(place(), "repeats the header",
              "pass the parts of a joined file as separate files; if it is data, rename a column");
}

std::string DelimitedReader::place() const { return formatted("{}:{}", name_, row_line_); }

bool DelimitedReader::refill() {
  at_ = 0;
  size_ = source_.read(buffer_);
  return size_ > 0;
}

/// Skips a byte order mark, and names the formats that people mistake for plain text.
void DelimitedReader::require_text() {
  const std::string_view start(buffer_.data(), size_);
  if (start.starts_with("\xef\xbb\xbf")) at_ = 3;
  constexpr std::array kOthers{std::pair("\xff\xfe"sv, "UTF-16"),
                               std::pair("\xfe\xff"sv, "UTF-16"),
                               std::pair("\x89HDF"sv, "HDF5"),
                               std::pair("PK\x03\x04"sv, "a zip archive"),
                               std::pair("PAR1\x15"sv, "Parquet"),
                               std::pair("\x28\xb5\x2f\xfd"sv, "zstd"),
                               std::pair("\x93NUMPY"sv, "a NumPy array"),
                               std::pair("BZh91AY"sv, "bzip2"),
                               std::pair("\xfd\x37zXZ"sv, "xz"),
                               std::pair(R"({")"sv, "JSON"),
                               std::pair("[{"sv, "JSON")};
  for (const auto& [signature, kind] : kOthers) {
    if (!start.starts_with(signature)) continue;
    throw Error(name_, formatted("is {}", kind),
                "import reads delimited UTF-8 text, plain or gzip");
  }
}

char DelimitedReader::detect_delimiter() const {
  std::array counts{std::pair(0, ','), std::pair(0, '\t'), std::pair(0, ';'), std::pair(0, '|')};
  bool quoted = false;
  bool started = false;
  for (const char c : std::string_view(buffer_.data(), size_).substr(at_)) {
    const bool line_end = c == '\n' || c == '\r';
    if (line_end && started && !quoted) break;
    started |= !line_end && c != ' ';
    quoted ^= c == '"';
    for (auto& [count, candidate] : counts) count += c == candidate && !quoted ? 1 : 0;
  }
  std::sort(counts.begin(), counts.end(), std::greater<>());
  if (counts[0].first == 0) return ',';
  if (counts[0].first == counts[1].first) {
    throw Error(name_,
                formatted("its header could be split at {} or at {}",
                          in_quotes({&counts[0].second, 1}), in_quotes({&counts[1].second, 1})),
                "choose one with --delimiter");
  }
  return counts[0].second;
}

bool DelimitedReader::read_row() {
  for (skip_spaces(); peek() == '\n' || peek() == '\r'; skip_spaces()) skip_line_end();
  if (peek() == kEnd) return false;

  row_line_ = line_;
  row_.clear();
  field_ends_.clear();
  for (read_field(); peek() == delimiter_; read_field()) ++at_;
  skip_line_end();
  return true;
}

void DelimitedReader::read_field() {
  skip_spaces();
  if (peek() == '"') {
    read_quoted();
  } else {
    const std::size_t first = row_.size();
    for (int c = peek(); !ends_field(c); c = peek()) keep(c);
    while (row_.size() > first && row_.back() == ' ') row_.pop_back();
  }
  require_room();
  field_ends_.push_back(row_.size());
}

void DelimitedReader::read_quoted() {
  constexpr const char* kHint = "close the field with a quotation mark, and double any inside it";
  for (++at_;;) {
    const int c = peek();
    if (c == kEnd) throw Error(place(), "a quoted field never ends", kHint);
    if (c == '"') {
      ++at_;
      if (peek() != '"') break;
    }
    keep(c);
    if (c == '\n' || (c == '\r' && peek() != '\n')) ++line_;
  }
  skip_spaces();
  if (!ends_field(peek())) throw Error(place(), "text follows the end of a quoted field", kHint);
}

void DelimitedReader::skip_spaces() {
  while (peek() == ' ' && delimiter_ != ' ') ++at_;
}

void DelimitedReader::skip_line_end() {
  if (peek() == '\r') ++at_;
  if (peek() == '\n') ++at_;
  ++line_;
}

void DelimitedReader::require_room() const {
  if (row_.size() + field_ends_.size() < kMaxRowBytes) return;
  throw Error(place(), "the row is longer than 16 MiB",
              "look for a quotation mark that is never closed");
}

/// Moves past `c`, adding it to the row.
void DelimitedReader::keep(int c) {
  require_room();
  if (c == 0) {
    throw Error(place(), "holds a zero byte, so it is not UTF-8 text",
                "save the file as UTF-8, and check that it is whole");
  }
  row_.push_back(static_cast<char>(c));
  ++at_;
}

}  // namespace embsim
