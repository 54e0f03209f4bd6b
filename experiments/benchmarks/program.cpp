#include "experiments/benchmarks/compare.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <system_error>

#include "core/base/files.h"
#include "core/base/text.h"
#include "embsim/error.h"

namespace embsim {
namespace {

/// A running program, with its standard input and output on a socket. Its errors go to the user.
class Process {
 public:
  explicit Process(std::vector<std::string> words) : words_(std::move(words)) {
    std::vector<char*> arguments;
    for (std::string& word : words_) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_to_start(errno);
    socket_ = ends[0];

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    const int problem =
        posix_spawn(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (problem == 0) return;
    close(socket_);
    fail_to_start(problem);
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { wait(); }

  /// The program's next line, or nothing once the program has ended well.
  std::optional<std::string> read_line() {
    std::string line;
    for (char c = 0; read(socket_, &c, 1) == 1; line += c) {
      if (c == '\n') return line;
    }
    const int status = wait();
    if (status == 0) return std::nullopt;
    fail(WIFSIGNALED(status) ? fmt::format("was ended by signal {}", WTERMSIG(status))
                             : fmt::format("ended with status {}", WEXITSTATUS(status)));
  }

  double take_turn() {
    send(socket_, "\n", 1, MSG_NOSIGNAL);  // If the program has gone, reading says why.
    const std::string line = read_line().value_or("");
    const double seconds = std::strtod(line.c_str(), nullptr);
    if (!(seconds > 0 && seconds < 1e9)) fail("gave " + in_quotes(line) + " in place of a time");
    return seconds;
  }

 private:
  int wait() {
    int status = 0;
    if (socket_ < 0) return status;
    close(std::exchange(socket_, -1));
    waitpid(id_, &status, 0);
    return status;
  }

  [[noreturn]] void fail_to_start(int problem) const {
    fail("could not start: " + std::generic_category().message(problem));
  }
  [[noreturn]] void fail(const std::string& cause) const {
    throw Error(words_[0], fmt::format("`{}` {}", joined(std::span(words_).subspan(1), " "), cause),
                "pass two builds of embsim, or two files from `embsim bench --json`");
  }

  std::vector<std::string> words_;
  int socket_ = -1;
  pid_t id_ = 0;
};

}  // namespace

bool is_program(const std::filesystem::path& path) {
  std::string start(4, '\0');
  open_input(path).read(start.data(), std::ssize(start));
  return start == "\177ELF" || start.starts_with("#!");
}

// Releases are compared with one another, so these options of `bench` must keep their meaning.
BuildUnderTest build_under_test(const std::filesystem::path& program,
                                const std::vector<std::string>& words, const std::string& filter) {
  const auto start = [=](const std::string& pattern, const char* mode) {
    std::vector<std::string> all{program, "bench", mode, "--filter=" + pattern};
    all.insert(all.end(), words.begin(), words.end());
    return std::make_shared<Process>(all);
  };
  BuildUnderTest build{{}, [=](const std::string& name) {
                         const auto process = start("^" + name + "$", "--turns");
                         process->take_turn();  // Waits until it is ready.
                         return [process] { return process->take_turn(); };
                       }};
  const auto lister = start(filter, "--list");
  while (const auto name = lister->read_line()) build.names.push_back(*name);
  return build;
}

}  // namespace embsim
