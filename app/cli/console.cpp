#include "app/cli/console.h"

#include <unistd.h>

#include <atomic>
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
    show_progress("");
    if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
      throw Error("standard output", "cannot be written", "check that its disk has room");
    }
  }

  void tell(std::string_view kind, const std::string& message) override {
    const bool is_failure = kind == "error" || kind == "hint";
    if (!is_rank_zero() && !is_failure) return;
    show_progress("");
    constexpr std::string_view kIndent = "  ";
    std::string text = fmt::format("{}: {}", kind, printable(spell(message)));
    // An error and its hint stay on one line each, so that a search of a log finds them whole.
    if (!is_failure)
      text = joined(report::wrap(text, report::kTextWidth - kIndent.size()),
                    "\n" + std::string(kIndent));
    std::fputs((text + "\n").c_str(), stderr);
  }

  std::string spell(const std::string& text) const override { return with_flags(text); }
};

thread_local Console* newest = nullptr;
thread_local int own_rank = 0;

}  // namespace

Console::Console() : outer_(std::exchange(newest, this)) {}

Console::~Console() {
  show_progress("");
  newest = outer_;
}

Console& console() {
  if (newest != nullptr) return *newest;
  thread_local Terminal terminal;
  return terminal;
}

void speak_as_rank(int rank) { own_rank = rank; }

bool is_rank_zero() { return own_rank == 0; }

bool shows_progress() { return isatty(STDERR_FILENO) != 0; }

void show_progress(const std::string& text) {
  static std::atomic<bool> is_on_screen = false;
  if (is_on_screen.exchange(!text.empty()) || !text.empty())
    std::fputs(("\r\x1b[K" + text).c_str(), stderr);
}

Progress progress_meter(std::string activity) {
  return [shows = shows_progress(), name = std::move(activity), shown = -1](double share) mutable {
    interruption_point();
    const auto percent = static_cast<int>(100 * share);
    if (shows && std::exchange(shown, percent) != percent)
      show_progress(fmt::format("{}: {}%", name, percent));
  };
}

}  // namespace embsim::cli
