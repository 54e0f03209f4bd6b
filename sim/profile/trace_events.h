#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The JSON of a PyTorch profile, apart from what it means.

namespace embsim {

/// The numbers in an object. A list of numbers stands for their product, as a grid does for its
/// blocks.
class Numbers {
 public:
  std::optional<double> find(std::string_view key) const;
  std::optional<std::int64_t> integer(std::string_view key) const;
  double operator[](std::string_view key) const { return find(key).value_or(0); }

  std::vector<std::pair<std::string, double>> values;
};

/// An event with a duration.
struct TraceEvent {
  std::string category;  ///< In lower case.
  std::string name;
  double start = 0;
  double duration = 0;
  std::int64_t thread = 0;
  Numbers args;
  std::string process_group;  ///< Of a collective: its name and ranks, if the profile has them.
};

struct TraceHeader {
  double base_us = 0;  ///< What the events' times count from.
  Numbers distributed;
  std::vector<Numbers> devices;
};

TraceHeader read_trace_events(const std::filesystem::path& path,
                              const std::function<void(const TraceEvent&)>& take);

}  // namespace embsim
