#include "traces/import/text_source.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>

#include "core/text.h"
#include "embsim/error.h"

namespace embsim {
namespace {

constexpr std::size_t kSniffedBytes = 32;

/// The name of the encoding, or null if it is not UTF-16.
const char* utf16_order(std::string_view start) {
  if (start.starts_with("\xff\xfe")) return "UTF-16LE";
  if (start.starts_with("\xfe\xff")) return "UTF-16BE";
  start = start.substr(0, kSniffedBytes);
  for (const std::size_t zeros : {0, 1}) {
    bool alternates = start.size() >= 4;
    for (std::size_t i = 0; i < start.size(); ++i)
      alternates &= (start[i] == 0) == (i % 2 == zeros);
    if (alternates) return zeros == 0 ? "UTF-16BE" : "UTF-16LE";
  }
  return nullptr;
}

class TextSource final : public ByteSource {
 public:
  explicit TextSource(const Input& input) : name_(input.name), bytes_(open_bytes(input)) {
    ready_ = bytes_->take(kSniffedBytes);
    if (const char* order = utf16_order(ready_)) {
      iconv_t opened = iconv_open("UTF-8", order);
      if (reinterpret_cast<std::intptr_t>(opened) == -1) {
        throw Error(name_, "is UTF-16, which iconv cannot convert here", "save the file as UTF-8");
      }
      converter_.reset(opened);
      undecoded_.swap(ready_);
      decode_more();
    }
    if (ready_.starts_with("\xef\xbb\xbf")) ready_.erase(0, 3);
  }

  std::size_t read(std::span<char> buffer) override {
    for (bool more = converter_ != nullptr; more && ready_.size() < buffer.size();)
      more = decode_more();
    const std::size_t filled = ready_.copy(buffer.data(), buffer.size());
    ready_.erase(0, filled);
    return converter_ ? filled : filled + bytes_->read(buffer.subspan(filled));
  }

  double share_read() const override { return bytes_->share_read(); }

 private:
  /// Returns false at the end.
  bool decode_more() {
    const std::string more = bytes_->take(1 << 16);
    undecoded_ += more;
    std::string decoded(2 * undecoded_.size(), '\0');
    char* from = undecoded_.data();
    char* to = decoded.data();
    std::size_t left = undecoded_.size();
    std::size_t room = decoded.size();
    errno = 0;
    iconv(converter_.get(), &from, &left, &to, &room);
    const bool invalid = errno == EILSEQ;
    line_ += std::count(decoded.data(), to, '\n');
    if (left > 0 && (invalid || more.empty())) {
      throw Error(fmt::format("{}:{}", name_, line_), "its UTF-16 is truncated or damaged",
                  "save the file again, best as UTF-8");
    }
    ready_.append(decoded.data(), to);
    undecoded_.erase(0, undecoded_.size() - left);
    return !more.empty();
  }

  std::string name_;
  std::unique_ptr<ByteSource> bytes_;
  std::unique_ptr<void, int (*)(iconv_t)> converter_{nullptr, iconv_close};
  std::string undecoded_;
  std::string ready_;
  std::int64_t line_ = 1;
};

}  // namespace

bool is_utf16(std::string_view start) { return utf16_order(start) != nullptr; }

std::unique_ptr<ByteSource> open_text(const Input& input) {
  return std::make_unique<TextSource>(input);
}

}  // namespace embsim
