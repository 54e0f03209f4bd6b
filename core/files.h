#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace embsim {

/// Opens a regular file for binary reading, or throws an `Error` that says why it cannot.
std::ifstream open_input(const std::filesystem::path& path);

/// The whole of a file.
std::string read_file(const std::filesystem::path& path);

/// Throws if writing `output` would replace `input`.
void require_different_files(const std::filesystem::path& input,
                             const std::filesystem::path& output);

/// A file that appears under its name whole or not at all. Write to `scratch_path()`, then
/// `commit()`; without that, the scratch file is removed and an older file stays as it was.
class PendingFile {
 public:
  explicit PendingFile(std::filesystem::path path);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  const std::string& scratch_path() const { return scratch_; }
  void commit();
  /// Writes `content` and commits it.
  void commit(std::string_view content);

  /// Removes the scratch files that killed processes of this host left for the same name.
  void remove_abandoned() const;

  /// Removes the scratch files of all pending files. Safe to call from a signal handler.
  static void remove_all() noexcept;

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::string scratch_;
};

/// A new name in the folder for temporary files. A file under it goes with this object, or with
/// `PendingFile::remove_all`.
class TemporaryFile {
 public:
  explicit TemporaryFile(std::string_view extension);
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace embsim
