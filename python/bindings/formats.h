#pragma once

#include "python/bindings/module.h"
#include "traces/import/source.h"

namespace embsim::python {

/// Parquet, PyTorch's files and what is in Python's memory, which only the package can open.
///
/// The importer knows best which files it reads, and what their format is. So a job that meets such
/// files ends there, before it has said or written anything, and leaves their names here. The
/// package opens them, and runs the job again.
struct Foreign {
  /// Calls `job` with the defaults of its import, and returns early if it meets unopened files.
  void attempt(const std::function<void(const ImportOptions&)>& job);

  std::string format;
  std::vector<Input> files;  ///< A file that was a pipe, or was compressed, is a copy.
  /// A list of `_arrow.ArrowTable`s or of `_sources.ArraySet`s, or the `Error` of opening them.
  nb::object opened;
};

}  // namespace embsim::python
