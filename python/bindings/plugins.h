#pragma once

#include "embsim/eviction.h"
#include "embsim/policy.h"
#include "python/bindings/values.h"

namespace embsim::python {

/// Wraps the policies and rules in a list that `_policies.take_plugins` has made. The list must
/// outlive the plugins, which may be copied and called without the GIL.
Plugins plugins_of(const nb::list& plugins);

/// Wraps the `_policies.Score` in such a list, if it has one. The result keeps it alive.
EvictionScore score_among(const nb::list& plugins);

}  // namespace embsim::python
