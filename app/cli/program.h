#pragma once

#include <string>
#include <vector>

#include "app/cli/call.h"

namespace embsim::cli {

/// Runs the command line whose `words` follow `embsim`. It takes over the process's signals, and
/// prints errors. `import_defaults` go to the command's `Call`.
ExitStatus run_program(const std::vector<std::string>& words,
                       const ImportOptions& import_defaults = {});

}  // namespace embsim::cli
