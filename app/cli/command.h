#pragma once

#include <functional>
#include <string>
#include <vector>

#include "app/cli/arguments.h"
#include "embsim/trace.h"

namespace embsim::cli {

enum ExitStatus { kDone = 0, kCheckFailed = 1, kBadInput = 2 };

/// A command with its options read, which gives its JSON for a trace.
using Job = std::function<std::string(TraceReader&)>;

struct Command {
  std::string name;
  std::string summary;
  std::string usage;  ///< What follows the name.
  std::vector<OptionGroup> options;
  ExitStatus (*run)(const Arguments&);
  bool uses_ranks = false;
  Job (*job)(const Arguments&) = nullptr;  ///< If a sweep can run it.
};

Command demo_command();
Command trace_import_command();
Command trace_generate_command();
Command trace_export_command();
Command trace_stats_command();
Command check_command();
Command replay_command();
Command curve_command();
Command plan_command();
Command zch_command();
Command infer_command();
Command pipeline_command();
Command profile_command();
Command train_command();
Command sweep_command();
Command bench_command();
Command bench_compare_command();

}  // namespace embsim::cli
