#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "core/base/files.h"

// A user's file as bytes or as text, whether it is a pipe, compressed, or in another encoding.

namespace embsim {

/// Something that can be read from its start as often as need be.
struct Input {
  /// "-" is standard input. That, or any pipe, is first copied to a temporary file.
  static Input at(const std::filesystem::path& path, std::string encoding = {});

  std::string name;  ///< For messages.
  std::filesystem::path path;
  std::string encoding{};  ///< By default, the one that a byte order mark names, or else UTF-8.
  std::shared_ptr<const TemporaryFile> copy{};
};

class ByteSource {
 public:
  ByteSource() = default;
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;
  virtual ~ByteSource() = default;

  /// Fills `buffer`, or as much of it as there is content left, and returns the number of bytes.
  virtual std::size_t read(std::span<char> buffer) = 0;
  /// How much of the file on disk has been read.
  virtual double share_read() const = 0;

  /// The next `most` bytes, or all that are left.
  std::string take(std::size_t most);
};

/// The content, decompressed if it is gzip, zstd, bzip2 or xz, whatever its name.
std::unique_ptr<ByteSource> open_bytes(const Input& input);

/// The same as UTF-8, without a byte order mark.
std::unique_ptr<ByteSource> open_text(const Input& input);

/// The same input as a file that is not compressed, which may be a temporary copy.
Input uncompressed(const Input& input);

/// A temporary file with all that `read` gives, which fills a buffer as `ByteSource::read` does.
Input spooled(const std::string& name, const std::function<std::size_t(std::span<char>)>& read);

}  // namespace embsim
