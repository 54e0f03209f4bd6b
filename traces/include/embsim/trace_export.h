#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "embsim/fields.h"
#include "embsim/trace.h"

namespace embsim {

struct ExportOptions {
  /// "oracleGeneral" or "npy". By default, the one that the output's name holds.
  std::string format{};
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
  /// Replace files that hold anything else than this very export.
  bool overwrite = false;
};
Fields fields_of(ExportOptions& options);

struct ExportResult {
  std::vector<std::filesystem::path> files{};
};
Fields fields_of(const ExportResult& result);

/// Writes a trace in another format, with rows in place of raw ids. For "npy", an output of a.npy
/// gives a_indices.npy, a_offsets.npy and so on.
ExportResult export_trace(TraceReader& trace, const ExportOptions& options,
                          const std::filesystem::path& output);

}  // namespace embsim
