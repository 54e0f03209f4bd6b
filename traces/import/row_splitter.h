#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "embsim/error.h"
#include "traces/import/text_blocks.h"

namespace embsim {

/// Splits a block of delimited text into rows and fields. Fields may be quoted as in RFC 4180, and
/// lose the spaces around them.
class RowSplitter {
 public:
  /// The delimiter is one character or "::". A space stands for any run of spaces and tabs, and
  /// with none each row is one field.
  RowSplitter(TextBlock block, std::string_view delimiter, std::string name);

  /// Moves to the next row that has a field which is not empty. Returns false at the end.
  bool next_row();
  std::span<const std::string_view> fields() const { return {fields_.data(), count_}; }

  /// The line on which the row starts.
  std::int64_t line() const { return row_line_; }
  /// The byte and the line that follow the row.
  std::size_t next_byte() const { return at_; }
  std::int64_t next_line() const { return line_; }
  /// The rows so far that had delimiters and nothing else.
  std::int64_t empty_rows() const { return empty_rows_; }

  Error error(const std::string& cause, const std::string& hint) const;

 private:
  /// Steps through the delimiters, line ends, quotation marks and zero bytes, 64 bytes at a time.
  struct Marks {
    std::size_t next();

    const char* text;
    char first;
    char second;
    std::size_t window = -std::size_t{64};
    std::uint64_t bits = 0;
  };

  void split_row();
  std::string_view unquote(std::size_t opening, Marks& marks, std::size_t& after);
  void make_room();
  [[noreturn]] void fail_on_zero() const;

  std::string text_;
  std::size_t size_;
  std::string name_;
  bool doubled_;
  bool spaces_;
  Marks marks_{};

  std::size_t at_ = 0;
  std::int64_t line_;
  std::int64_t row_line_ = 0;
  std::int64_t empty_rows_ = 0;
  std::vector<std::string_view> fields_;
  std::size_t count_ = 0;
};

}  // namespace embsim
