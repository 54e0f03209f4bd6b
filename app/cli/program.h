#pragma once

#include <string>
#include <vector>

#include "app/cli/call.h"

namespace embsim::cli {

/// Does what the words after `embsim` say, in a process that does nothing else: it takes over the
/// signals, and prints errors. `import_defaults` are as for a `Call`.
ExitStatus run_program(const std::vector<std::string>& words,
                       const ImportOptions& import_defaults = {});

}  // namespace embsim::cli
