#include "traces/import/byte_source.h"

#include <archive.h>
#include <archive_entry.h>

#include <boost/iostreams/filter/gzip.hpp>
#include <boost/iostreams/filtering_streambuf.hpp>
#include <iostream>

#include "core/interruption.h"
#include "core/text.h"
#include "embsim/error.h"

namespace embsim {
namespace {

namespace fs = std::filesystem;
namespace io = boost::iostreams;

constexpr std::streamsize kBufferBytes = 1 << 16;
constexpr const char* kFetchAgain = "download or compress it again";

double share_of(std::int64_t part, std::uintmax_t whole) {
  return whole == 0 ? 1 : static_cast<double>(part) / static_cast<double>(whole);
}

/// Plain or gzip. libarchive reads gzip too, but does not verify its checksum.
class FileSource final : public ByteSource {
 public:
  FileSource(const Input& input, bool gzip)
      : name_(input.name), file_(open_input(input.path)), bytes_(fs::file_size(input.path)) {
    if (!gzip) return;
    decompressed_.push(io::gzip_decompressor(io::gzip::default_window_bits, kBufferBytes),
                       kBufferBytes);
    decompressed_.push(file_, kBufferBytes);
    content_ = &decompressed_;
  }

  std::size_t read(std::span<char> buffer) override {
    try {
      return content_->sgetn(buffer.data(), std::ssize(buffer));
    } catch (const io::gzip_error&) {
      throw Error(name_, "its gzip data is truncated or damaged", kFetchAgain);
    } catch (const std::ios_base::failure& failure) {
      throw Error(name_, std::string("cannot be read: ") + failure.what(), "check the disk");
    }
  }

  bool seek(std::int64_t position) override {
    return content_ == file_.rdbuf() && content_->pubseekpos(position) == position;
  }

  double share_read() const override {
    return share_of(file_.rdbuf()->pubseekoff(0, std::ios::cur), bytes_);
  }

 private:
  std::string name_;
  std::ifstream file_;
  std::uintmax_t bytes_;
  io::filtering_istreambuf decompressed_;
  std::streambuf* content_ = file_.rdbuf();
};

/// A zip archive, or a compressed file as if it were an archive of one member.
class ArchiveSource final : public ByteSource {
 public:
  ArchiveSource(const Input& input, bool zip)
      : name_(input.name), bytes_(fs::file_size(input.path)) {
    if (zip) {
      archive_read_support_format_zip_seekable(archive_.get());
    } else {
      archive_read_support_filter_zstd(archive_.get());
      archive_read_support_filter_bzip2(archive_.get());
      archive_read_support_filter_xz(archive_.get());
      archive_read_support_format_raw(archive_.get());
      archive_read_support_format_empty(archive_.get());
    }
    require(archive_read_open_filename(archive_.get(), input.path.c_str(), kBufferBytes));
  }

  /// Moves to the next member and returns its name, or nothing at the end.
  std::string next_member() {
    archive_entry* entry = nullptr;
    ended_ = require(archive_read_next_header(archive_.get(), &entry)) == ARCHIVE_EOF;
    if (ended_) return {};
    if (archive_entry_size(entry) > 0) bytes_ = member_bytes_ = archive_entry_size(entry);
    const char* name = archive_entry_pathname(entry);
    return name == nullptr || *name == 0 ? "?" : name;
  }

  std::size_t read(std::span<char> buffer) override {
    std::size_t filled = 0;
    while (!ended_ && filled < buffer.size()) {
      const std::int64_t got =
          require(archive_read_data(archive_.get(), &buffer[filled], buffer.size() - filled));
      ended_ = got == 0;
      filled += got;
    }
    position_ += static_cast<std::int64_t>(filled);
    return filled;
  }

  double share_read() const override {
    return share_of(member_bytes_ > 0 ? position_ : archive_filter_bytes(archive_.get(), -1),
                    bytes_);
  }

 private:
  std::int64_t require(std::int64_t status) const {
    if (status >= 0) return status;
    const char* cause = archive_error_string(archive_.get());
    throw Error(name_,
                fmt::format("its compressed data is truncated or damaged ({})",
                            cause == nullptr ? "no cause given" : cause),
                kFetchAgain);
  }

  std::string name_;
  std::uintmax_t bytes_;
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), archive_read_free};
  std::int64_t member_bytes_ = 0;
  std::int64_t position_ = 0;
  bool ended_ = false;
};

/// `read` fills a buffer as `ByteSource::read` does.
template <class Read>
std::shared_ptr<const TemporaryFile> copy_all(const Read& read) {
  auto copy = std::make_shared<const TemporaryFile>("");
  std::ofstream file(copy->path(), std::ios::binary);
  std::vector<char> buffer(16 * kBufferBytes);
  for (std::streamsize size = 1; size > 0 && file; file.write(buffer.data(), size)) {
    interruption_point();
    size = read(buffer);
  }
  file.close();
  if (file) return copy;
  throw Error(copy->path(), "cannot be written", "set TMPDIR to a folder with room for the input");
}

}  // namespace

Input Input::at(const fs::path& path) {
  std::error_code reported_when_opened;
  if (path != "-" && !fs::is_fifo(path, reported_when_opened)) return {path.string(), path};
  std::ifstream pipe;
  if (path != "-") pipe.open(path, std::ios::binary);
  std::istream& in = path == "-" ? std::cin : pipe;
  const std::string name = path == "-" ? "standard input" : path.string();
  const auto copy = copy_all([&](std::span<char> buffer) {
    in.read(buffer.data(), std::ssize(buffer));
    if (!in && !in.eof()) throw Error(name, "cannot be read", "save its content to a file first");
    return in.gcount();
  });
  return {name, copy->path(), "", copy};
}

std::string ByteSource::take(std::size_t most) {
  std::string bytes(most, '\0');
  bytes.resize(read(bytes));
  return bytes;
}

std::unique_ptr<ByteSource> open_bytes(const Input& input) {
  using namespace std::string_view_literals;
  const std::string start = FileSource(input, false).take(10);
  // A zstd file may open with a frame that is to be skipped.
  const bool zstd = start.starts_with("\x28\xb5\x2f\xfd") || start.find("\x2a\x4d\x18") == 1;
  const bool bzip2 = start.starts_with("BZh") && start.ends_with("1AY&SY");
  if (input.member.empty() && !zstd && !bzip2 && !start.starts_with("\xfd\x37zXZ\0"sv)) {
    return std::make_unique<FileSource>(input, start.starts_with("\x1f\x8b"));
  }
  auto source = std::make_unique<ArchiveSource>(input, !input.member.empty());
  std::string name = source->next_member();
  while (!input.member.empty() && !name.empty() && name != input.member)
    name = source->next_member();
  return source;
}

std::unique_ptr<ByteSource> copy_to_disk(ByteSource& source) {
  const auto copy = copy_all([&](std::span<char> buffer) { return source.read(buffer); });
  return std::make_unique<FileSource>(Input{copy->path(), copy->path()}, false);
}

Input uncompressed(const Input& input) {
  constexpr std::size_t kTelling = 16;
  if (open_bytes(input)->take(kTelling) == FileSource(input, false).take(kTelling)) return input;
  const auto source = open_bytes(input);
  const auto copy = copy_all([&](std::span<char> buffer) { return source->read(buffer); });
  return {input.name, copy->path(), "", copy};
}

std::vector<Input> members_of(const Input& archive) {
  constexpr std::size_t kMostMembers = 1000;  // Each is opened on its own.
  std::vector<Input> members;
  ArchiveSource source(archive, /*zip=*/true);
  for (std::string name = source.next_member(); !name.empty(); name = source.next_member()) {
    if (members.size() == kMostMembers) {
      throw Error(archive.name, "has more than 1,000 members",
                  "save one array of indices and one of lengths");
    }
    members.push_back({archive.name + ": " + name, archive.path, name, archive.copy});
  }
  return members;
}

}  // namespace embsim
