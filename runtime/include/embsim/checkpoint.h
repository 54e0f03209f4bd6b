#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "embsim/table.h"

// A checkpoint is one file for tables of every module. docs/reference/checkpoints.md describes it.

namespace embsim {

/// Writes a checkpoint. Pass the writer to each module's `save`, with the parts of a table in
/// order. Nothing appears under `path`, and an older file stays whole, until `finish` succeeds.
class CheckpointWriter {
 public:
  /// Starts a checkpoint. Without `overwrite`, the only file that may be replaced is a checkpoint.
  explicit CheckpointWriter(const std::filesystem::path& path, bool overwrite = false);
  CheckpointWriter(CheckpointWriter&&) noexcept;
  CheckpointWriter& operator=(CheckpointWriter&&) noexcept;
  ~CheckpointWriter();

  /// Puts the file in place. Throws if a table lacks a part, or if a `save` failed half way.
  void finish();

  class File;
  // The open file is for embsim's own modules.
  File& file();

 private:
  std::unique_ptr<File> file_;
};

/// An open checkpoint. Pass it to each module's `load`, which takes its own tables and parts by
/// name.
class Checkpoint {
 public:
  /// Opens a checkpoint and reads it through once. Throws if any of the file is damaged.
  explicit Checkpoint(const std::filesystem::path& path);

  std::vector<TableSpec> tables() const;

  class File;
  // The open file is for embsim's own modules.
  const File& file() const { return *file_; }

 private:
  std::shared_ptr<const File> file_;
};

}  // namespace embsim
