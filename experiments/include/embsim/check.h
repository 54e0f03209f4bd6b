#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embsim/backend.h"
#include "embsim/trace.h"

namespace embsim {

/// With neither a trace nor cases, the operators are checked on seeded awkward shapes.
struct CheckOptions {
  TraceReader* trace = nullptr;
  std::optional<std::int64_t> batches{};  ///< How many of the trace's to use; all by default.
  std::vector<std::filesystem::path> cases{};
  bool shapes = false;                  ///< Use the awkward shapes as well.
  std::vector<std::string> backends{};  ///< By default, all that can run here.
  StreamOptions stream{};               ///< Its seed also draws the shapes and the tables' values.
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
};

/// One operator on one backend, over one source of inputs.
struct Check {
  std::string source;  ///< "trace", "shapes", or the path of a case.
  std::string op;
  std::string backend;  ///< Or "file", for the outputs that a case holds.
  std::int64_t values_compared = 0;
  double worst_error_over_bound = 0;  ///< Among fp32 values, and other floats if wrong.
  std::string failure{};              ///< The first wrong value and its place.

  bool passed() const { return failure.empty(); }
};

struct CheckResult {
  std::vector<Check> checks{};
  std::vector<std::string> notes{};  ///< What was not checked, and why.

  bool passed() const;
};

/// Holds each backend against `plain`. A wrong result is a failed check; bad input throws.
CheckResult check(const CheckOptions& options = {});

}  // namespace embsim
