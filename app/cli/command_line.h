#pragma once

#include "app/cli/command.h"

// How the command line spells the options of a field list.

namespace embsim::cli {

struct CommandLine {
  Value options;
  std::vector<std::string> files;
  bool wants_help = false;
};

/// Parses the words that follow a command's name.
CommandLine parse_command_line(const Command& command, const std::vector<std::string>& words);

std::string help_for(const Command& command);

/// Spells an option as a flag: "load_factor" becomes "--load-factor".
std::string flag_of(std::string_view option);

/// Rewrites each option that the text names in backticks, as `name` or `name=value`, as a flag.
std::string with_flags(const std::string& text);

/// Rewrites each `name=value` in the text as Python's keyword argument, such as `turn="batch"`.
std::string with_keywords(const std::string& text);

/// What the help and the reference say of a field: its text, its choices and its default.
std::string explanation_of(const Field& field);

/// Gives the word for a field's value in the help, such as FILE. A flag has none.
std::string placeholder_of(const Field& field);

}  // namespace embsim::cli
