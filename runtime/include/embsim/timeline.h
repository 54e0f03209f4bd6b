#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace embsim {

/// What ran on one rank, and when.
struct Timeline {
  struct Span {
    std::string name;
    std::string stream;
    std::int64_t batch = 0;
    double start_us = 0;
    double end_us = 0;
  };

  std::string name{};
  std::vector<Span> spans{};
};

/// JSON in Chrome's trace format, which Perfetto opens. Each timeline is a process, and each stream
/// a thread.
std::string to_perfetto(std::span<const Timeline> timelines);

}  // namespace embsim
