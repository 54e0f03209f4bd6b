#pragma once

#include <filesystem>
#include <fstream>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace embsim {

/// Opens a regular file for binary reading, or throws an `Error` that says why it cannot.
std::ifstream open_input(const std::filesystem::path& path);

/// The whole of a file.
std::string read_file(const std::filesystem::path& path);

/// The first `most` bytes of a file, or all that it has.
std::string read_start(const std::filesystem::path& path, std::size_t most);

/// A file's text that is part of the library.
struct BuiltInFile {
  std::string_view name;
  std::string_view text;
};

/// The text of the built-in file of that name, or else of the file at that path. Errors blame
/// `option`.
std::string built_in_or_file(const std::string& name, std::span<const BuiltInFile> built_in,
                             const std::string& option);

/// Throws if writing `output` would replace `input`.
void require_different_files(const std::filesystem::path& input,
                             const std::filesystem::path& output);

/// What an output holds, and how to recognise one that embsim wrote.
struct OutputKind {
  /// A kind of text that always starts with `start`.
  static OutputKind starting_with(std::string noun, std::string start);

  std::string noun;  ///< Such as "a trace that embsim wrote".
  /// Left empty for a format that bears no mark. Such a file is replaced only by the same bytes.
  std::function<bool(const std::filesystem::path&)> is_own{};
};

/// The one rule for outputs. Throws unless `path` is free, or is an empty file, or is one that
/// embsim wrote as this kind.
void require_replaceable(const std::filesystem::path& path, const OutputKind& kind);

/// A file that appears under its name whole or not at all. Write to `scratch_path()`, then
/// `commit()`; without that, the scratch file is removed and an older file stays as it was. Unless
/// the user insists with `overwrite`, the name must be replaceable both now and at the commit.
class PendingFile {
 public:
  PendingFile(std::filesystem::path path, OutputKind kind, bool overwrite = false);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  const std::string& scratch_path() const { return scratch_; }
  /// Throws if `commit` would be refused, for outputs that must appear together.
  void require_commit() const;
  /// Syncs the scratch file to disk, and gives it the output's name.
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
  OutputKind kind_;
  bool overwrite_;
  std::filesystem::path target_;
  std::string scratch_;
};

/// An output that others may read while it grows, and that has one writer at a time. An older file
/// stays as it was until the first `append`.
class GrowingFile {
 public:
  GrowingFile(std::filesystem::path path, const OutputKind& kind, bool overwrite);
  GrowingFile(const GrowingFile&) = delete;
  GrowingFile& operator=(const GrowingFile&) = delete;
  ~GrowingFile();

  /// Writes text at the end of the file, and flushes it.
  void append(std::string_view text);

 private:
  std::filesystem::path path_;
  bool is_new_;
  int lock_ = -1;
  std::ofstream file_;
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
