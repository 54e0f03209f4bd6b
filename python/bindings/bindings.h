#pragma once

#include <nanobind/nanobind.h>

#include <functional>

// `embsim._native`, which only the package's Python code calls. That holds the public signatures,
// and converts and opens whatever a user gives. So this module imports nothing, and the only
// functions that it calls are a user's: a module's clock, and a kernel that is being checked.

namespace embsim::python {

namespace nb = nanobind;

void bind_cases(nb::module_& module);
void bind_formats(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_modules(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_postprocs(nb::module_& module);
void bind_traces(nb::module_& module);

/// The class `embsim.Error`, whose `args` are a place, a cause and a hint.
nb::handle error_class();

/// Calls `work` without the GIL. Ctrl-C ends it at an interruption point.
void without_gil(const std::function<void()>& work);

}  // namespace embsim::python
