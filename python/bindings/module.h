#pragma once

#include "python/bindings/values.h"

// `embsim._native`, which only the package's Python code calls. The package holds the public
// signatures, and converts and opens whatever a user gives. So this module imports nothing, and
// calls no function but a user's: a module's clock, a cache policy, or a kernel that is being
// checked. An import iterates over the tables that the package has opened, so that they need not
// fit in memory.

namespace embsim::python {

void bind_cases(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_formats(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_modules(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_ptx(nb::module_& module);
void bind_traces(nb::module_& module);

/// Gives the class `embsim.Error`, which the package sets before its first call.
nb::handle& error_class();
/// Gives the `args` of the `embsim.Error` for one of the library's: a place, a cause and a hint.
std::vector<std::string> arguments_of(const Error& error);

/// Calls `work` without the GIL. Ctrl-C ends the work at its next interruption point.
void without_gil(const std::function<void()>& work);

}  // namespace embsim::python
