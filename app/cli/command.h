#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/base/fields.h"
#include "embsim/trace.h"

namespace embsim::cli {

enum ExitStatus { kDone = 0, kCheckFailed = 1, kBadInput = 2 };

class Call;

/// A command whose options have been read. It gives its result for a trace.
using Job = std::function<Value(TraceReader&)>;

/// What the command line, Python and a sweep know of a job.
struct Command {
  std::string name;
  std::string summary;
  std::string usage;  ///< What follows the name.
  Fields options{};
  Fields result{};
  ExitStatus (*run)(Call&) = nullptr;
  std::string title{};     ///< Of its report, before the names of its files.
  std::string activity{};  ///< What its progress is called. If this is empty, none is shown.
  bool imports = false;    ///< It takes other files than traces, and imports them first.
  bool uses_ranks = false;
  std::string csv_header{};           ///< By which it knows a table that it wrote earlier.
  Job (*job)(const Call&) = nullptr;  ///< For a sweep.
  /// Its own options, those of an import if it `imports`, and those of every command.
  /// `all_commands` fills this in.
  Fields all_options{};
};

const std::vector<Command>& all_commands();

// The parts of that list.
std::vector<Command> trace_commands();
std::vector<Command> simulator_commands();
std::vector<Command> kernel_commands();
Command sweep_command();
std::vector<Command> bench_commands();

}  // namespace embsim::cli
