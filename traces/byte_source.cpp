#include "traces/byte_source.h"

#include <archive.h>
#include <unicode/ucnv.h>
#include <zlib.h>
#include <zstd.h>

#include <array>
#include <iostream>

#include "core/base/interruption.h"
#include "core/base/ratio.h"
#include "core/base/text.h"
#include "embsim/error.h"

// libarchive would do for all, but it checks no gzip checksum and refuses zstd's long windows.

namespace embsim {
namespace {

constexpr std::size_t kBufferBytes = 1 << 16;

Error damaged(const std::string& name) {
  return {name, "its compressed data is truncated or damaged", "download or compress it again"};
}

class FileSource final : public ByteSource {
 public:
  explicit FileSource(const Input& input)
      : name_(input.name),
        file_(open_input(input.path)),
        size_(static_cast<std::int64_t>(file_size(input.path))) {}

  std::size_t read(std::span<char> buffer) override {
    if (file_.read(buffer.data(), std::ssize(buffer)).bad())
      throw Error(name_, "cannot be read", "check the disk");
    position_ += file_.gcount();
    return file_.gcount();
  }
  double share_read() const override { return size_ == 0 ? 1 : ratio(position_, size_); }

 private:
  std::string name_;
  std::ifstream file_;
  std::int64_t size_;
  std::int64_t position_ = 0;
};

/// Passes another source through a library's decoder.
class Decoded final : public ByteSource {
 public:
  /// Advances both spans by what it reads and writes. `from` is empty only at the end of the input.
  using Step = std::function<void(std::span<char>& from, std::span<char>& to)>;

  Decoded(std::unique_ptr<ByteSource> source, Step step)
      : source_(std::move(source)), step_(std::move(step)) {}

  std::size_t read(std::span<char> buffer) override {
    std::span<char> room = buffer;
    for (bool goes_on = true; goes_on && !room.empty();) {
      if (unread_.empty()) unread_ = std::span(held_).first(source_->read(held_));
      const std::size_t before = unread_.empty() ? room.size() : 0;
      step_(unread_, room);
      goes_on = before == 0 || room.size() < before;
    }
    return buffer.size() - room.size();
  }
  double share_read() const override { return source_->share_read(); }

 private:
  std::unique_ptr<ByteSource> source_;
  Step step_;
  std::string held_ = std::string(kBufferBytes, '\0');
  std::span<char> unread_;
};

Decoded::Step gunzip(const std::string& name) {
  const std::shared_ptr<z_stream> z(new z_stream{}, [](z_stream* ended) {
    inflateEnd(ended);
    delete ended;
  });
  inflateInit2(z.get(), 16 + MAX_WBITS);
  return [=](std::span<char>& from, std::span<char>& to) {
    // Tapes and some stores pad a file with zeros.
    while (z->total_in == 0 && !from.empty() && from.front() == 0) from = from.subspan(1);
    if (z->total_in == 0 && from.empty()) return;
    z->next_in = reinterpret_cast<Bytef*>(from.data());
    z->avail_in = from.size();
    z->next_out = reinterpret_cast<Bytef*>(to.data());
    z->avail_out = to.size();
    const int status = inflate(z.get(), Z_NO_FLUSH);
    from = from.last(z->avail_in);
    to = to.last(z->avail_out);
    if (status != Z_OK && (status != Z_STREAM_END || inflateReset(z.get()) != Z_OK))
      throw damaged(name);
  };
}

Decoded::Step unzstd(const std::string& name) {
  const std::shared_ptr<ZSTD_DCtx> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  ZSTD_DCtx_setParameter(context.get(), ZSTD_d_windowLogMax,
                         ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  return [=, wanted = std::size_t{0}](std::span<char>& from, std::span<char>& to) mutable {
    if (from.empty() && wanted == 0) return;
    ZSTD_inBuffer in{from.data(), from.size(), 0};
    ZSTD_outBuffer out{to.data(), to.size(), 0};
    wanted = ZSTD_decompressStream(context.get(), &out, &in);
    if (ZSTD_isError(wanted) != 0 || (wanted != 0 && in.pos + out.pos == 0)) throw damaged(name);
    from = from.subspan(in.pos);
    to = to.subspan(out.pos);
  };
}

Decoded::Step to_utf8(const std::string& encoding, const std::string& name) {
  UErrorCode opened = U_ZERO_ERROR;
  const std::shared_ptr<UConverter> own(ucnv_open(encoding.c_str(), &opened), ucnv_close);
  const std::shared_ptr<UConverter> utf8(ucnv_open("UTF-8", &opened), ucnv_close);
  ucnv_setToUCallBack(own.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &opened);
  if (U_FAILURE(opened) != 0)
    throw Error("encoding", in_quotes(encoding) + " is not one",
                "name one such as windows-1252 or utf-16le");
  const auto pivot = std::make_shared<std::array<UChar, 1024>>();
  return [=, first = pivot->data(), last = pivot->data()](std::span<char>& from,
                                                          std::span<char>& to) mutable {
    const char* in = from.data();
    char* out = to.data();
    UErrorCode status = U_ZERO_ERROR;
    ucnv_convertEx(utf8.get(), own.get(), &out, out + to.size(), &in, in + from.size(),
                   pivot->data(), &first, &last, pivot->data() + pivot->size(), /*reset=*/0,
                   /*flush=*/from.empty() ? 1 : 0, &status);
    if (U_FAILURE(status) != 0 && status != U_BUFFER_OVERFLOW_ERROR)
      throw Error(name, fmt::format("its {} is truncated or damaged", encoding),
                  "name its `encoding`, or save it as UTF-8");
    from = from.subspan(in - from.data());
    to = to.subspan(out - to.data());
  };
}

/// bzip2 or xz.
class ArchiveSource final : public ByteSource {
 public:
  explicit ArchiveSource(const Input& input)
      : name_(input.name), size_(static_cast<std::int64_t>(file_size(input.path))) {
    for (const auto support : {archive_read_support_filter_bzip2, archive_read_support_filter_xz,
                               archive_read_support_format_raw, archive_read_support_format_empty})
      support(archive_.get());
    archive_entry* entry = nullptr;
    require(archive_read_open_filename(archive_.get(), input.path.c_str(), kBufferBytes));
    ended_ = require(archive_read_next_header(archive_.get(), &entry)) == ARCHIVE_EOF;
  }

  bool is_compressed() const { return archive_filter_count(archive_.get()) > 1; }

  std::size_t read(std::span<char> buffer) override {
    std::size_t filled = 0;
    while (!ended_ && filled < buffer.size()) {
      const std::int64_t got =
          require(archive_read_data(archive_.get(), &buffer[filled], buffer.size() - filled));
      ended_ = got == 0;
      filled += got;
    }
    return filled;
  }
  double share_read() const override {
    return ratio(archive_filter_bytes(archive_.get(), -1), size_);
  }

 private:
  std::int64_t require(std::int64_t status) const {
    return status >= 0 ? status : throw damaged(name_);
  }

  std::string name_;
  std::int64_t size_;
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), archive_read_free};
  bool ended_ = false;
};

}  // namespace

Input Input::at(const std::filesystem::path& path, std::string encoding) {
  Input input{path.string(), path};
  if (std::error_code reported_when_opened; path == "-" || is_fifo(path, reported_when_opened)) {
    std::ifstream pipe;
    if (path != "-") pipe.open(path, std::ios::binary);
    std::istream& in = path == "-" ? std::cin : pipe;
    const std::string name = path == "-" ? "standard input" : path.string();
    input = spooled(name, [&](std::span<char> buffer) {
      if (!in.read(buffer.data(), std::ssize(buffer)) && !in.eof())
        throw Error(name, "cannot be read", "save its content to a file first");
      return in.gcount();
    });
  }
  input.encoding = std::move(encoding);
  return input;
}

std::string ByteSource::take(std::size_t most) {
  std::string bytes(most, '\0');
  bytes.resize(read(bytes));
  return bytes;
}

std::unique_ptr<ByteSource> open_bytes(const Input& input) {
  auto file = std::make_unique<FileSource>(input);
  const std::string start = read_start(input.path, 4);
  if (start.starts_with("\x1f\x8b"))
    return std::make_unique<Decoded>(std::move(file), gunzip(input.name));
  // A zstd file may open with a frame that is to be skipped.
  if (start == "\x28\xb5\x2f\xfd" || start.ends_with("\x2a\x4d\x18"))
    return std::make_unique<Decoded>(std::move(file), unzstd(input.name));
  if (auto other = std::make_unique<ArchiveSource>(input); other->is_compressed()) return other;
  return file;
}

std::unique_ptr<ByteSource> open_text(const Input& input) {
  const std::string start = open_bytes(input)->take(4);
  std::int32_t mark_bytes = 0;
  UErrorCode status = U_ZERO_ERROR;
  const char* marked = ucnv_detectUnicodeSignature(
      start.data(), static_cast<std::int32_t>(start.size()), &mark_bytes, &status);
  const std::string encoding = marked != nullptr ? marked : input.encoding;
  std::unique_ptr<ByteSource> bytes = open_bytes(input);
  bytes->take(mark_bytes);
  if (encoding.empty() || encoding == "UTF-8") return bytes;
  return std::make_unique<Decoded>(std::move(bytes), to_utf8(encoding, input.name));
}

Input uncompressed(const Input& input) {
  const auto source = open_bytes(input);
  if (dynamic_cast<FileSource*>(source.get()) != nullptr) return input;
  return spooled(input.name, [&](std::span<char> buffer) { return source->read(buffer); });
}

Input spooled(const std::string& name, const std::function<std::size_t(std::span<char>)>& read) {
  const auto copy = std::make_shared<const TemporaryFile>("");
  std::ofstream file(copy->path(), std::ios::binary);
  std::string buffer(16 * kBufferBytes, '\0');
  for (std::size_t size = 1; size > 0 && file;
       file.write(buffer.data(), static_cast<std::streamsize>(size))) {
    interruption_point();
    size = read(buffer);
  }
  file.close();
  if (!file)
    throw Error(copy->path(), "cannot be written",
                "set TMPDIR to a folder with room for the input");
  return {name, copy->path(), "", copy};
}

}  // namespace embsim
