#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace embsim {

/// What a replay needs of one rank's PyTorch profile. Times are microseconds from `origin_us`.
struct Recording {
  /// A call of CUDA's or HIP's that queues work or waits.
  struct Call {
    enum class Kind : std::uint8_t {
      launch,
      graph_launch,
      copy,
      blocking_copy,
      record_event,
      wait_event,
      sync_stream,
      sync_event,
      sync_device,
      other
    };

    double end() const { return start + duration; }

    Kind kind;
    double start, duration;
    std::int64_t thread;
    std::int64_t correlation;
    // These two come from the profiler's records of synchronisation, if it kept any.
    std::optional<std::int64_t> stream{};
    /// The stream of the awaited event, and the correlation of its recording.
    std::optional<std::pair<std::int64_t, std::int64_t>> event{};
  };

  /// What a GPU ran.
  struct Work {
    enum class Kind : std::uint8_t { kernel, collective, copy, fill };

    double end() const { return start + duration; }

    Kind kind;
    int name;  ///< The position of the name in `names`.
    double start, duration;
    std::int64_t stream;
    std::int64_t correlation;
    double waves = 0;  ///< The blocks over those that the GPU holds at once, or 0 if unknown.
    std::int64_t bytes = 0;
    /// A collective's group. Older profiles name none, and only the newest give a `sequence`.
    std::string process_group{};
    std::optional<std::int64_t> sequence{};
  };

  /// A stretch of a host thread's time: an annotation, or an operator that is not one of ATen's.
  struct Range {
    int name;  ///< The position of the name in `range_names`.
    double start, end;
    std::int64_t thread;
    bool is_annotation;  ///< Whether `record_function` made it.
  };

  struct Step {
    double start, end;
    std::int64_t thread;
  };

  std::string file;
  std::optional<int> rank{};
  std::optional<int> world_size{};
  std::string gpu{};                ///< The GPU's name, if the profile gives it.
  double origin_us = 0;             ///< The first step's start, on the profile's clock.
  bool marks_steps = true;          ///< If not, the whole profile is one step.
  std::int64_t unmarked_steps = 0;  ///< The steps that gaps in the marks' numbers show.
  bool records_waits = false;
  std::vector<Step> steps{};  ///< Steps, calls, work and ranges are ordered by their start.
  std::vector<Call> calls{};
  std::vector<Work> work{};
  std::vector<std::string> names{};
  std::vector<Range> ranges{};  ///< A range comes before those that it holds.
  std::vector<std::string> range_names{};
};

/// Reads Chrome-format JSON, compressed or not. It keeps what ran from the first step's start on.
Recording read_recording(const std::filesystem::path& path);

}  // namespace embsim
