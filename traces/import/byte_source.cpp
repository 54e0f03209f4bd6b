#include "traces/import/byte_source.h"

#include <array>
#include <boost/iostreams/filter/gzip.hpp>
#include <boost/iostreams/filtering_streambuf.hpp>

#include "core/files.h"
#include "embsim/error.h"

namespace embsim {

namespace io = boost::iostreams;

struct ByteSource::Streams {
  std::ifstream file;
  std::uintmax_t file_bytes = 0;
  io::filtering_istreambuf decompressed;
  std::streambuf* content = nullptr;
};

ByteSource::ByteSource(const std::filesystem::path& path)
    : path_(path), streams_(std::make_unique<Streams>()) {
  std::ifstream& file = streams_->file = open_input(path);
  streams_->file_bytes = std::filesystem::file_size(path);
  std::array<char, 2> start{};
  file.read(start.data(), start.size());
  file.clear();
  file.seekg(0);

  streams_->content = file.rdbuf();
  if (start == std::array{'\x1f', '\x8b'}) {
    constexpr std::streamsize kBufferBytes = 1 << 16;
    streams_->decompressed.push(io::gzip_decompressor(io::gzip::default_window_bits, kBufferBytes),
                                kBufferBytes);
    streams_->decompressed.push(file, kBufferBytes);
    streams_->content = &streams_->decompressed;
  }
}

ByteSource::~ByteSource() = default;

std::size_t ByteSource::read(std::span<char> buffer) {
  try {
    return streams_->content->sgetn(buffer.data(), std::ssize(buffer));
  } catch (const io::gzip_error&) {
    throw Error(path_.string(), "its gzip data is truncated or damaged",
                "download or compress it again");
  } catch (const std::ios_base::failure& failure) {
    throw Error(path_.string(), std::string("cannot be read: ") + failure.what(), "check the disk");
  }
}

double ByteSource::share_read() {
  const std::streamoff at = streams_->file.rdbuf()->pubseekoff(0, std::ios::cur);
  return streams_->file_bytes == 0
             ? 1
             : static_cast<double>(at) / static_cast<double>(streams_->file_bytes);
}

}  // namespace embsim
