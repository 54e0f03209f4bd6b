#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "traces/import/byte_source.h"

namespace embsim {

/// Whole rows, which a thread can parse without the rest of the file. The last ends with a line
/// end.
struct TextBlock {
  std::string text;  ///< Empty at the end of the file.
  std::int64_t first_line = 1;
  std::int64_t lines = 0;
};

/// Cuts text into blocks that fit a core's own cache. Lines end in LF, CRLF or CR.
class TextBlocks {
 public:
  /// With a delimiter, a quoted field may hold line ends. The first `skipped_bytes` are left out.
  TextBlocks(const Input& input, std::optional<std::string> delimiter,
             std::size_t skipped_bytes = 0, std::int64_t first_line = 1);

  TextBlock next();
  double share_read() const { return source_->share_read(); }

 private:
  std::size_t end_of_whole_rows(std::string_view text) const;
  bool opens_field(std::string_view before) const;

  std::string name_;
  std::unique_ptr<ByteSource> source_;
  std::optional<std::string> delimiter_;
  std::int64_t line_;
  std::string rest_;
};

}  // namespace embsim
