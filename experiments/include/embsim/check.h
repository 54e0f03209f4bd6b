#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embsim/backend.h"
#include "embsim/fields.h"
#include "embsim/trace.h"
#include "embsim/verdict.h"

namespace embsim {

/// With neither a trace nor cases, the operators are checked on seeded awkward shapes.
struct CheckOptions {
  TraceReader* trace = nullptr;
  std::optional<std::int64_t> batches{};  ///< The trace's batches to use; all by default.
  std::vector<std::filesystem::path> cases{};
  bool shapes = false;                  ///< Use the awkward shapes as well.
  std::vector<std::string> backends{};  ///< By default, all that can run here.
  StreamOptions stream{};               ///< The seed also draws the shapes and the tables' values.
  /// Where failures go as shrunk cases. It is made when needed; if empty, none are written.
  std::filesystem::path failures_folder{};
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
};
Fields fields_of(CheckOptions& options);

/// The verdict on one operator on one backend, over one source of inputs.
struct Check : Verdict {
  std::string source;  ///< "trace", "shapes", or the path of a case.
  std::string op;
  std::string backend;  ///< For a case's own outputs, their kernel's name, or else "file".
  /// Known departures of FBGEMM's that account for all that is wrong in a case's outputs.
  std::vector<std::string> fbgemm_departures{};
  std::filesystem::path shrunk_case{};  ///< A small case that still fails, if one was written.
};
Fields fields_of(const Check& check);

struct CheckResult {
  std::vector<Check> checks{};
  std::vector<std::string> notes{};     ///< What was not checked, and why.
  std::vector<std::string> warnings{};  ///< Faults that a case's outputs could not show.

  bool passed() const;
};
Fields fields_of(const CheckResult& result);

/// Holds each backend against `plain`. A wrong result is a failed check; bad input throws.
CheckResult check(const CheckOptions& options = {});

}  // namespace embsim
