#include "traces/byte_source.h"

#include <archive.h>
#include <unicode/ucnv.h>
#include <zlib.h>
#include <zstd.h>

#include <array>
#include <iostream>
#include <optional>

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

ByteSource open_file(const Input& input) {
  const auto file = std::make_shared<std::ifstream>(open_input(input.path));
  const auto size = static_cast<std::int64_t>(file_size(input.path));
  const auto read = [file, name = input.name](std::span<char> buffer) {
    if (file->read(buffer.data(), std::ssize(buffer)).bad())
      throw Error(name, "cannot be read", "check the disk");
    return file->gcount();
  };
  return {read, [=] { return file->eof() ? 1 : ratio(file->tellg(), size); }};
}

/// One call of a library's decoder, which advances both spans by what it reads and writes. `from`
/// is empty only at the end of the input.
using Step = std::function<void(std::span<char>& from, std::span<char>& to)>;

ReadBytes decoded(const ReadBytes& read, const Step& step) {
  const auto held = std::make_shared<std::array<char, kBufferBytes>>();
  return [=, unread = std::span<char>()](std::span<char> buffer) mutable {
    std::span<char> room = buffer;
    for (bool goes_on = true; goes_on && !room.empty();) {
      if (unread.empty()) unread = {held->data(), read(*held)};
      const std::size_t before = unread.empty() ? room.size() : 0;
      step(unread, room);
      goes_on = before == 0 || room.size() < before;
    }
    return buffer.size() - room.size();
  };
}

Step gunzip(const std::string& name) {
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

Step unzstd(const std::string& name) {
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

Step to_utf8(const std::string& encoding, const std::string& name) {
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

/// Gives nothing unless the file is bzip2 or xz.
std::optional<ByteSource> open_with_libarchive(const Input& input) {
  const std::shared_ptr<archive> file(archive_read_new(), archive_read_free);
  const auto require = [name = input.name](std::int64_t status) {
    return status >= 0 ? status : throw damaged(name);
  };
  for (const auto support : {archive_read_support_filter_bzip2, archive_read_support_filter_xz,
                             archive_read_support_format_raw, archive_read_support_format_empty})
    support(file.get());
  archive_entry* entry = nullptr;
  require(archive_read_open_filename(file.get(), input.path.c_str(), kBufferBytes));
  bool ended = require(archive_read_next_header(file.get(), &entry)) == ARCHIVE_EOF;
  if (archive_filter_count(file.get()) == 1) return std::nullopt;
  const auto read = [=](std::span<char> buffer) mutable {
    std::size_t filled = 0;
    while (!ended && filled < buffer.size()) {
      const auto got =
          require(archive_read_data(file.get(), &buffer[filled], buffer.size() - filled));
      ended = got == 0;
      filled += got;
    }
    return filled;
  };
  const auto size = static_cast<std::int64_t>(file_size(input.path));
  return ByteSource{read, [=] { return ratio(archive_filter_bytes(file.get(), -1), size); }, true};
}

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

std::string ByteSource::take(std::size_t most) const {
  std::string bytes(most, '\0');
  bytes.resize(read(bytes));
  return bytes;
}

ByteSource open_bytes(const Input& input) {
  ByteSource file = open_file(input);
  const std::string start = read_start(input.path, 4);
  // A zstd file may open with a frame that is to be skipped.
  const bool is_zstd = start == "\x28\xb5\x2f\xfd" || start.ends_with("\x2a\x4d\x18");
  file.is_compressed = is_zstd || start.starts_with("\x1f\x8b");
  if (!file.is_compressed) return open_with_libarchive(input).value_or(file);
  file.read = decoded(file.read, is_zstd ? unzstd(input.name) : gunzip(input.name));
  return file;
}

ByteSource open_text(const Input& input) {
  const std::string start = open_bytes(input).take(4);
  std::int32_t mark_bytes = 0;
  UErrorCode status = U_ZERO_ERROR;
  const char* marked = ucnv_detectUnicodeSignature(
      start.data(), static_cast<std::int32_t>(start.size()), &mark_bytes, &status);
  const std::string encoding = marked != nullptr ? marked : input.encoding;
  ByteSource bytes = open_bytes(input);
  bytes.take(mark_bytes);
  if (!encoding.empty() && encoding != "UTF-8")
    bytes.read = decoded(bytes.read, to_utf8(encoding, input.name));
  return bytes;
}

Input uncompressed(const Input& input) {
  const ByteSource source = open_bytes(input);
  return source.is_compressed ? spooled(input.name, source.read) : input;
}

Input spooled(const std::string& name, const ReadBytes& read) {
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
