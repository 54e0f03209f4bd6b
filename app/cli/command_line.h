#pragma once

#include "app/cli/command.h"

// How the command line spells the options of a field list.

namespace embsim::cli {

struct CommandLine {
  Value options;
  std::vector<std::string> files;
  bool wants_help = false;
};

/// `words` are those after the command's name.
CommandLine parse_command_line(const Command& command, const std::vector<std::string>& words);

std::string help_for(const Command& command);

/// "load_factor" as "--load-factor".
std::string flag_of(std::string_view option);

/// Spells each `name` or `name=value` of an option as it is typed.
std::string with_flags(const std::string& text);

/// What the help and the reference say of a field: its text, its choices and its default.
std::string explanation_of(const Field& field);

/// What the help calls its value. It is empty for a flag.
std::string placeholder_of(const Field& field);

}  // namespace embsim::cli
