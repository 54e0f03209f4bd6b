#pragma once

#include <map>
#include <string>
#include <string_view>

#include "embsim/communicator.h"

// Ranks that go different ways would wait for each other for ever, or misread each other's bytes.
// These collectives throw on every rank instead, and name one that differs.

namespace embsim {

/// Throws unless all ranks are at the same call. `call` completes "rank 1 is at ...", in up to 32
/// bytes.
void require_same_call(Communicator& ranks, std::string_view call);

/// Throws unless all ranks have the same settings. All give the same names, each of which completes
/// "has another ... than rank 0".
void require_alike(Communicator& ranks, const std::map<std::string, std::string>& settings);

}  // namespace embsim
