#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/base/fields.h"
#include "embsim/trace.h"

namespace embsim {
struct UserKernel;
}  // namespace embsim

namespace embsim::cli {

enum ExitStatus { kDone = 0, kCheckFailed = 1, kBadInput = 2, kUnclear = 3 };

class Call;

/// A command whose options have been read, as a function from a trace to the result.
using Job = std::function<Value(TraceReader&)>;

/// What the command line, Python and a sweep know of a job.
struct Command {
  std::string name;
  std::string summary;
  std::string usage;  ///< What follows the name in the help's line of usage.
  Fields options{};   ///< The command's own options.
  Fields result{};    ///< The keys of the command's JSON.
  std::function<ExitStatus(Call&)> run{};
  std::string title{};     ///< The report's title, to which the names of the files are added.
  std::string activity{};  ///< The label of the progress meter. Without one, no meter is shown.
  bool imports = false;    ///< Whether the command takes other files than traces, and imports them.
  bool uses_ranks = false;   ///< Whether the command spans the ranks of `mpirun`.
  std::string csv_header{};  ///< The first line of its CSV, by which an earlier output is known.
  Job (*job)(const Call&) = nullptr;  ///< Reads the options for one run of a sweep.
  /// The command's own options, those of an import if it `imports`, and those of every command.
  /// `all_commands` fills this list in.
  Fields all_options{};
};

/// Gives every command, in the order of the help.
const std::vector<Command>& all_commands();

// The parts of `all_commands`, each of which has a file of its own.
std::vector<Command> trace_commands();
std::vector<Command> simulator_commands();
std::vector<Command> kernel_commands();
Command sweep_command();
std::vector<Command> bench_commands();

/// Runs `bench`, on a user's kernel if one is given.
ExitStatus run_bench(const UserKernel* kernel, Call& call);

}  // namespace embsim::cli
