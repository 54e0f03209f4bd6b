#include "app/cli/program.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <new>
#include <thread>

#include "app/cli/command_line.h"
#include "embsim/mpi.h"
#include "runtime/sharding/ranks/launch.h"

namespace embsim::cli {
namespace {

std::string overview(const std::vector<Command>& commands) {
  std::string text =
      "embsim simulates the embedding tables of recommendation models, and checks their "
      "kernels.\n\n"
      "Usage: embsim COMMAND [OPTIONS]\n\nCommands:\n";
  for (const Command& command : commands) {
    text += fmt::format("  {:<16} {}\n", command.name, command.summary);
  }
  return text +
         "\n`embsim COMMAND --help` lists a command's options, and `embsim --version` the "
         "version.\n";
}

ExitStatus run_command(const Command& command, const std::vector<std::string>& words,
                       const ImportOptions& import_defaults) {
  const CommandLine line = parse_command_line(command, words);
  if (line.wants_help) {
    print(help_for(command));
    return kDone;
  }
  try {
    return Call(command, line.options, line.files, import_defaults).run();
  } catch (const Error& error) {
    // An error's place is spelt as a flag, unless it is a file that has an option's name.
    std::error_code is_absent;
    const bool is_file = std::ranges::count(line.files, error.place()) > 0 ||
                         (std::ranges::count(words, error.place()) > 0 &&
                          std::filesystem::exists(error.place(), is_absent));
    if (is_file || std::ranges::count(names_of(command.all_options), error.place()) == 0) throw;
    throw Error(flag_of(error.place()), error.cause(), error.hint());
  }
}

extern "C" void clean_up_and_stop(int signal) {
  PendingFile::remove_all();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// Prints an error. Under `mpirun`, this ends the whole job and never returns.
ExitStatus fail(const std::string& what, const std::string& hint) {
  const Communicator* ranks = started_world();
  // If all ranks have met the same, the first one's message is enough.
  if (!is_rank_zero()) std::this_thread::sleep_for(std::chrono::milliseconds(300));
  tell("error", ranks != nullptr ? fmt::format("rank {}: {}", ranks->rank(), what) : what);
  if (!hint.empty()) tell("hint", hint);
  if (launch()) std::_Exit(kBadInput);
  return kBadInput;
}

void handle_signals() {
  for (const int signal : {SIGHUP, SIGINT, SIGPIPE, SIGTERM}) {
    if (std::signal(signal, clean_up_and_stop) == SIG_IGN) std::signal(signal, SIG_IGN);  // nohup
  }
  std::signal(SIGXFSZ, SIG_IGN);  // A write past the size limit then fails like one to a full disk.
}

ExitStatus run(const std::vector<std::string>& words, const ImportOptions& import_defaults) {
  const std::vector<Command>& commands = all_commands();
  // From the end, since "bench compare" also starts with "bench".
  const auto named = std::find_if(commands.rbegin(), commands.rend(), [&](const Command& command) {
    const std::vector<std::string> name = absl::StrSplit(command.name, ' ');
    return name.size() <= words.size() && std::equal(name.begin(), name.end(), words.begin());
  });
  if (named != commands.rend()) {
    return run_command(*named,
                       {words.begin() + 1 + std::ranges::count(named->name, ' '), words.end()},
                       import_defaults);
  }

  if (words.empty()) {
    std::fputs(overview(commands).c_str(), stderr);
    return kBadInput;
  }
  if (words.back() == "--help" || words.back() == "-h" || words.front() == "help") {
    print(overview(commands));
  } else if (words == std::vector<std::string>{"--version"}) {
    print("embsim " EMBSIM_VERSION "\n");
  } else {
    std::vector<std::string> names;
    for (const Command& command : commands) names.push_back(command.name);
    const std::string typed =
        words[0] + (words[0] == "trace" && words.size() > 1 ? " " + words[1] : "");
    throw Error(
        "embsim",
        in_quotes(typed) + (typed == "trace" ? " needs a second word" : " is not a command"),
        "choose from " + joined(names));
  }
  return kDone;
}

}  // namespace

const std::vector<Command>& all_commands() {
  static const std::vector<Command> all = [] {
    std::vector<Command> commands = trace_commands();
    for (const auto& more :
         {kernel_commands(), simulator_commands(), {sweep_command()}, bench_commands()})
      commands.insert(commands.end(), more.begin(), more.end());
    const Fields importing = in_group(kImportGroup, sample_fields<ImportOptions>());
    const Fields common = sample_fields<CommonOptions>();
    for (Command& command : commands) {
      // A command may have an import's option as its own, as `train` has the batch size.
      const Fields more =
          command.imports ? without(importing, names_of(command.options)) : Fields();
      command.all_options = command.options + more + common;
    }
    return commands;
  }();
  return all;
}

ExitStatus run_program(const std::vector<std::string>& words,
                       const ImportOptions& import_defaults) {
  handle_signals();
  try {
    return run(words, import_defaults);
  } catch (const Error& error) {
    return fail(error.what(), error.hint());
  } catch (const std::bad_alloc&) {
    return fail("out of memory", "choose smaller batches, tables or caches");
  } catch (const std::exception& error) {
    return fail(error.what(), "");
  }
}

}  // namespace embsim::cli
