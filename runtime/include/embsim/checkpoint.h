#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "embsim/table.h"

// One file for tables of every module. docs/reference/checkpoints.md describes it.

namespace embsim {

/// Hand it to each module's `save`; the parts of a table go in order. Nothing appears under `path`,
/// and an older file stays whole, until `finish` succeeds.
class CheckpointWriter {
 public:
  /// Without `overwrite`, it replaces no file but a checkpoint.
  explicit CheckpointWriter(const std::filesystem::path& path, bool overwrite = false);
  CheckpointWriter(CheckpointWriter&&) noexcept;
  CheckpointWriter& operator=(CheckpointWriter&&) noexcept;
  ~CheckpointWriter();

  /// Throws if a table lacks a part, or if a `save` failed half way.
  void finish();

  class File;
  // For embsim's modules.
  File& file();

 private:
  std::unique_ptr<File> file_;
};

/// Hand it to each module's `load`, which takes its own tables and parts from it by name.
class Checkpoint {
 public:
  /// Reads all of the file once, and throws if any of it is damaged.
  explicit Checkpoint(const std::filesystem::path& path);

  std::vector<TableSpec> tables() const;

  class File;
  // For embsim's modules.
  const File& file() const { return *file_; }

 private:
  std::shared_ptr<const File> file_;
};

}  // namespace embsim
