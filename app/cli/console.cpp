#include "app/cli/console.h"

#include <unistd.h>

#include <cstdio>
#include <utility>

#include "app/cli/command_line.h"
#include "core/base/interruption.h"
#include "core/base/text.h"
#include "embsim/error.h"

namespace embsim::cli {
namespace {

/// Results go to standard output, and all else to standard error.
class Terminal final : public Console {
 public:
  void print(const std::string& text) override {
    if (!is_rank_zero()) return;
    clear_progress();
    if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
      throw Error("standard output", "cannot be written", "check that its disk has room");
    }
  }

  void tell(std::string_view kind, const std::string& message) override {
    if (!is_rank_zero() && kind != "error" && kind != "hint") return;
    clear_progress();
    std::fputs(fmt::format("{}: {}\n", kind, printable(spell(message))).c_str(), stderr);
  }

  std::string spell(const std::string& text) const override { return with_flags(text); }

  bool shows_progress() const override { return isatty(STDERR_FILENO) != 0; }

  void show_progress(const std::string& text) override {
    std::fputs((kEraseLine + text).c_str(), stderr);
    progress_on_screen_ = true;
  }

 private:
  static constexpr const char* kEraseLine = "\r\x1b[K";

  void clear_progress() {
    if (std::exchange(progress_on_screen_, false)) std::fputs(kEraseLine, stderr);
  }

  bool progress_on_screen_ = false;
};

thread_local Console* redirected = nullptr;
thread_local int own_rank = 0;

}  // namespace

Redirection::Redirection(Console& to) : outer_(std::exchange(redirected, &to)) {}
Redirection::~Redirection() { redirected = outer_; }

Console& terminal() {
  static Terminal only;
  return only;
}

Console& console() { return redirected != nullptr ? *redirected : terminal(); }

void speak_as_rank(int rank) { own_rank = rank; }

bool is_rank_zero() { return own_rank == 0; }

void warn(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) tell("warning", warning);
}

Progress progress_meter(std::string activity) {
  return [&to = console(), shows = console().shows_progress(), name = std::move(activity),
          shown = -1](double share) mutable {
    interruption_point();
    const auto percent = static_cast<int>(100 * share);
    if (shows && std::exchange(shown, percent) != percent)
      to.show_progress(fmt::format("{}: {}%", name, percent));
  };
}

}  // namespace embsim::cli
