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
  /// Opens a path, where "-" is standard input. A pipe is first copied to a temporary file.
  static Input at(const std::filesystem::path& path, std::string encoding = {});

  std::string name;  ///< What messages call the input.
  std::filesystem::path path;
  std::string encoding{};  ///< By default, the one that a byte order mark names, or else UTF-8.
  std::shared_ptr<const TemporaryFile> copy{};
};

/// Fills a buffer, or as much of it as there is content left, and returns the number of bytes.
using ReadBytes = std::function<std::size_t(std::span<char>)>;

/// A stream of bytes. Copies share one file, so only one of them may go on reading.
struct ByteSource {
  /// The next `most` bytes, or all that are left.
  std::string take(std::size_t most) const;

  ReadBytes read;
  std::function<double()> share_read;  ///< How much of the file on disk has been read.
  bool is_compressed = false;
};

/// An input's content, decompressed if it is gzip, zstd, bzip2 or xz, whatever its name.
ByteSource open_bytes(const Input& input);

/// An input's decompressed content as UTF-8, without a byte order mark.
ByteSource open_text(const Input& input);

/// The input itself if it is not compressed, or else a temporary file with its content.
Input uncompressed(const Input& input);

/// A temporary file with all that `read` gives.
Input spooled(const std::string& name, const ReadBytes& read);

}  // namespace embsim
