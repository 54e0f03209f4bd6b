#pragma once

#include <string>
#include <vector>

#include "app/cli/command.h"

namespace embsim::cli {

std::vector<Command> all_commands();

/// Does what the words after `embsim` say. Bad input throws.
ExitStatus run(const std::vector<std::string>& words, const OpenForeign& open_foreign = {});

/// The same for a process that does nothing else: it takes over the signals, and prints errors.
ExitStatus run_program(const std::vector<std::string>& words, const OpenForeign& open_foreign = {});

}  // namespace embsim::cli
