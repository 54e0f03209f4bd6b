#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "check/problem.h"
#include "embsim/backend.h"

// The program that `./run gpu` takes to a GPU. It is also built against the emulator, with small
// sizes, so that the tests can rehearse every step.

namespace embsim::device {

struct Device {
  const Backend& backend;
  std::string name;
  std::vector<std::string> (*wrong_intrinsics)();
  bool rehearsal;  ///< Sizes shrink to what the emulator runs in seconds.
};

/// Defined once for each backend. Throws if the device cannot be used.
Device open_device();

/// Prints one line of JSON for each result as soon as it is known, so a crash loses nothing.
class Log {
 public:
  explicit Log(std::string step) : step_(std::move(step)) {}

  void write(const nlohmann::ordered_json& fields) const;
  void write(std::string_view op, const std::string& shape, const Verdict& verdict);
  bool passed() const { return passed_; }

 private:
  std::string step_;
  bool passed_ = true;
};

/// The seeded shapes of `embsim check`.
void check_awkward_shapes(const Device& device, int seeds, int rounds, Log& log);
/// Batches that span many blocks, and so reach the multi-pass paths of CUB.
void check_large_batches(const Device& device, Log& log);
/// Positions past 2^31 in tables, indices and outputs. This takes 26 GB.
void check_far_positions(const Device& device, Log& log);

/// Times a copy within the device, then every operator.
void time_operators(const Device& device, const Log& log);

}  // namespace embsim::device
