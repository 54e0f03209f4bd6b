#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "traces/import/byte_source.h"

namespace embsim {

/// Reads the rows of delimited UTF-8 text with a header. Fields may be quoted as in RFC 4180, and
/// lose the spaces around them. Lines may end in LF, CRLF or CR, and blank lines are skipped.
class DelimitedReader {
 public:
  /// The most bytes in one row.
  static constexpr std::size_t kMaxRowBytes = 16 << 20;

  DelimitedReader(const std::filesystem::path& path, std::optional<char> delimiter);

  /// The position of the column with this name, or failing that with this name in another case.
  std::size_t column(const std::string& name) const;
  /// The header's names, for a message.
  std::string column_names() const;

  /// Moves to the next row, which has as many fields as the header. Returns false at the end.
  bool next_row();
  std::string_view field(std::size_t column) const {
    const std::size_t first = column == 0 ? 0 : field_ends_[column - 1];
    return std::string_view(row_).substr(first, field_ends_[column] - first);
  }

  /// The file and the line on which the row starts.
  std::string place() const;
  double share_read() { return source_.share_read(); }

 private:
  static constexpr int kEnd = -1;

  int peek() { return at_ < size_ || refill() ? static_cast<unsigned char>(buffer_[at_]) : kEnd; }
  bool refill();
  void require_text();
  char detect_delimiter() const;

  bool read_row();
  void read_field();
  void read_quoted();
  void skip_spaces();
  void skip_line_end();
  bool ends_field(int c) const { return c == delimiter_ || c == '\n' || c == '\r' || c == kEnd; }
  void require_room() const;
  void keep(int c);

  std::string name_;
  ByteSource source_;
  std::vector<char> buffer_;
  std::size_t at_ = 0;
  std::size_t size_ = 0;
  int delimiter_ = ',';

  std::int64_t line_ = 1;
  std::int64_t row_line_ = 1;
  std::string row_;  ///< The fields end to end.
  std::vector<std::size_t> field_ends_;
  std::vector<std::string> header_;
};

}  // namespace embsim
