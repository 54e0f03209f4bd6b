#pragma once

#include "check/problem.h"
#include "python/bindings/module.h"

namespace embsim::python {

/// Gives copies of the inputs by their paths in a case file, and the paths of the defaults.
nb::tuple copies_of(const CaseInputs& given);

/// Gives a `_native.Problem`, which may be used only as long as `problem` lives.
nb::object lend(const Problem& problem);

}  // namespace embsim::python
