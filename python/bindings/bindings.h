#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <string>

#include "embsim/error.h"
#include "embsim/trace_import.h"

// `embsim._native`, which only the package's Python code calls. That holds the public signatures.

namespace embsim::python {

namespace nb = nanobind;

void bind_cases(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_modules(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_postprocs(nb::module_& module);
void bind_traces(nb::module_& module);

/// Reads through `open`, which is `_sources.open_sources` and must outlive the result.
decltype(ImportOptions::open_foreign) foreign_formats(nb::handle open);

/// Bytes that are not UTF-8, as a path's may be, are kept as `os.fsdecode` keeps them.
nb::str to_python(const std::string& text);

/// Calls `work` without the GIL. Ctrl-C ends it at an interruption point.
void without_gil(const std::function<void()>& work);

}  // namespace embsim::python
