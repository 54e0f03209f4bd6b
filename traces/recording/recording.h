#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "embsim/trace.h"

// A recording is a folder with a share for each rank. While it grows, a small pointer to the folder
// lies at the trace's path. The last rank to close merges the shares into the trace, and until then
// any reader can. The ranks never wait for each other, and take no locks.

namespace embsim::recording {

/// Whether the path is the file that stands for a trace while that is being recorded.
bool is_pointer(const std::filesystem::path& path);
/// Whether the path is a recording's pointer, its folder, or one share.
bool is_recording(const std::filesystem::path& path);
/// The folder that a pointer names. Any other path stays as it is.
std::filesystem::path resolve(const std::filesystem::path& path);

/// Writes the global batches that all ranks have recorded as a trace. A share by itself gives its
/// rank's batches. Returns a warning for each thing that the trace lacks.
std::vector<std::string> merge(const std::filesystem::path& recording,
                               const std::filesystem::path& output, bool overwrite = false);

struct RecorderOptions {
  int rank = 0;
  int world_size = 1;
  std::string job{};  ///< A name that all ranks share, and if possible no other recording.
  bool overwrite = false;
};

/// One rank's end of a recording.
class Recorder {
 public:
  Recorder(std::filesystem::path trace, RecorderOptions options);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  /// Without `close`, the recording stays open, as after a crash.
  ~Recorder();

  /// Sets the schema, until the first batch is stored.
  void describe(TraceSchema schema);
  /// Throws if the batch does not suit the schema, which leaves the recorder as it was.
  void require(const TraceBatch& batch) const;
  /// Hands a batch to the operating system. After a failure, nothing more can be appended.
  void append(std::int64_t step, const TraceBatch& batch);
  /// Ends the share. The last rank to close merges all shares, and gets the warnings of that.
  std::vector<std::string> close();

 private:
  void join_folder();
  void write(const std::string& bytes);

  std::filesystem::path trace_;
  RecorderOptions options_;
  std::filesystem::path folder_;
  int descriptor_ = -1;
  TraceSchema schema_;
  bool has_batches_ = false;
};

}  // namespace embsim::recording
