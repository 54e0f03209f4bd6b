#pragma once

#include <string>
#include <vector>

#include "app/cli/call.h"

namespace embsim::cli {

/// Does what the words after `embsim` say, in a process that does nothing else: it takes over the
/// signals, and prints errors.
ExitStatus run_program(const std::vector<std::string>& words, const OpenForeign& open_foreign = {});

}  // namespace embsim::cli
