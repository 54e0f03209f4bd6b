#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "embsim/trace.h"

// A share is the file to which one rank appends its part of each global batch. Each batch is one
// frame with its own checksum, so the file is whole up to its last frame however the job ends.
// docs/how-to/recording.md gives the format.

namespace embsim::recording {

struct ShareHeader {
  int rank = 0;
  int world_size = 1;
  /// A `checked` table without rows is left for the whole recording to decide.
  TraceSchema schema{};
};

bool is_share(const std::filesystem::path& path);

/// The bytes with which a share starts.
std::string encode(const ShareHeader& header);
/// The frame of a batch. Steps rise, and a gap is a batch that the rank could not record.
std::string encode(std::int64_t step, const TraceBatch& batch);

/// Reads a share from its start. No file stays open, since a job may have thousands of ranks.
class ShareReader {
 public:
  /// Opens a share. Gives nothing if the rank never finished writing its header.
  static std::optional<ShareReader> open(const std::filesystem::path& path);

  const ShareHeader& header() const { return header_; }
  /// Reads the next batch and returns its step. A last frame that is cut short is the end.
  std::optional<std::int64_t> next(TraceBatch& batch);
  /// Whether the share ended at a frame that is damaged, with more behind it.
  bool is_damaged() const { return is_damaged_; }

 private:
  explicit ShareReader(std::filesystem::path path);
  std::optional<std::string> next_frame();

  std::filesystem::path path_;
  std::int64_t size_;  ///< The file's size when opened. The rank may still be writing.
  std::int64_t position_ = 0;
  bool is_damaged_ = false;
  ShareHeader header_;
};

}  // namespace embsim::recording
