#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "embsim/error.h"
#include "traces/import/source.h"

namespace embsim {

/// What parts and encloses the fields of a row.
struct Syntax {
  /// The delimiter is one character or "::". A space means any run of blanks, and "" no splitting.
  std::string delimiter{};
  bool quotes = false;  ///< Fields may be quoted as in RFC 4180, and then hold line ends.
};

/// Whole rows, which a thread can parse without the rest of the file. Each has its line end.
struct TextBlock {
  std::string text;  ///< The text is empty at the end of the file.
  std::int64_t first_line = 1;
  std::int64_t lines = 0;
};

/// Cuts text into blocks that fit a core's own cache. Lines end in LF, CRLF or CR.
class TextBlocks {
 public:
  /// Reads an input's text, without its first `skipped_bytes`.
  explicit TextBlocks(const Input& input, Syntax syntax = {}, std::size_t skipped_bytes = 0,
                      std::int64_t first_line = 1);

  TextBlock next();
  /// The remaining blocks, as a `Source` gives them. Rows of many `columns` get larger blocks.
  std::function<Block()> parsed_by(std::function<void(TextBlock, Converter&)> parse,
                                   std::size_t columns = 1) &&;

 private:
  std::size_t end_of_whole_rows(std::string_view text) const;
  bool opens_field(std::string_view before) const;

  std::string name_;
  ByteSource source_;
  Syntax syntax_;
  std::int64_t line_;
  std::size_t block_bytes_ = 1 << 18;
  std::string rest_;
};

/// Splits a block of delimited text into rows and fields, without the spaces around those. With
/// no delimiter, each line that is not blank is one field.
class RowSplitter {
 public:
  RowSplitter(TextBlock block, const Syntax& syntax, std::string name);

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
  bool quotes_;
  Marks marks_{};

  std::size_t at_ = 0;
  std::int64_t line_;
  std::int64_t row_line_ = 0;
  std::int64_t empty_rows_ = 0;
  std::vector<std::string_view> fields_;
  std::size_t count_ = 0;
};

}  // namespace embsim
