#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/files.h"

namespace embsim {

/// Something that can be read from its start as often as need be.
struct Input {
  /// "-" is standard input. That, or any pipe, is first copied to a temporary file.
  static Input at(const std::filesystem::path& path);

  std::string name;  ///< For messages.
  std::filesystem::path path;
  std::string member{};  ///< If the file is a zip archive.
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
  /// Returns false if it can only go on from where it is.
  virtual bool seek(std::int64_t /*position*/) { return false; }
  /// How much of the file on disk has been read.
  virtual double share_read() const = 0;

  /// The next `most` bytes, or all that are left.
  std::string take(std::size_t most);
};

/// The content, decompressed if it starts as gzip, zstd, bzip2 or xz does, whatever its name.
std::unique_ptr<ByteSource> open_bytes(const Input& input);

/// All that is left of `source`, in a temporary file, which can seek.
std::unique_ptr<ByteSource> copy_to_disk(ByteSource& source);

/// The same input as a file that is not compressed, which may be a temporary copy.
Input uncompressed(const Input& input);

/// The files in a zip archive.
std::vector<Input> members_of(const Input& archive);

}  // namespace embsim
