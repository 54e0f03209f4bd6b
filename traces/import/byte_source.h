#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

namespace embsim {

/// The content of a file, decompressed if it starts as gzip does, whatever its name.
class ByteSource {
 public:
  explicit ByteSource(const std::filesystem::path& path);
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;
  ~ByteSource();

  /// Fills `buffer`, or as much of it as there is content left, and returns the number of bytes.
  std::size_t read(std::span<char> buffer);
  /// How much of the file on disk has been read.
  double share_read();

 private:
  struct Streams;
  std::filesystem::path path_;
  std::unique_ptr<Streams> streams_;
};

}  // namespace embsim
