#include "experiments/cli/output.h"

#include <unistd.h>

#include <cstdio>

namespace embsim::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";
bool progress_on_screen = false;

}  // namespace

OptionGroup common_options() {
  return {"Options of every command",
          {{"json", "", "print one JSON document in place of tables"},
           {"report", "FILE.html", "also write a page with plots"},
           {"seed", "N", "seeds whatever is random (default 0)"},
           {"threads", "N", "CPU threads for each operator (default: one a core)"},
           {"help,h", "", "show this"}}};
}

StreamOptions stream_options(const Arguments& arguments) {
  StreamOptions options;
  arguments.read("threads", options.threads);
  arguments.read("seed", options.seed);
  if (options.threads < 0) {
    throw Error("--threads", formatted("{} is negative", options.threads), "0 gives one a core");
  }
  return options;
}

std::function<void(double)> progress_meter(std::string activity) {
  if (isatty(STDERR_FILENO) == 0) return {};
  return [name = std::move(activity), shown = -1](double share) mutable {
    const auto percent = static_cast<int>(100 * share);
    if (std::exchange(shown, percent) == percent) return;
    std::fputs(formatted("{}{}: {}%", kEraseLine, name, percent).c_str(), stderr);
    progress_on_screen = true;
  };
}

void clear_progress() {
  if (std::exchange(progress_on_screen, false)) std::fputs(kEraseLine, stderr);
}

void tell(std::string_view kind, const std::string& message) {
  clear_progress();
  std::fputs(formatted("{}: {}\n", kind, printable(message)).c_str(), stderr);
}

void print(const std::string& text) {
  clear_progress();
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw Error("standard output", "cannot be written", "check that its disk has room");
  }
}

Output::Output(const Arguments& arguments, std::string title,
               const std::filesystem::path& default_report)
    : title_(std::move(title)),
      json_(arguments.has("json")),
      report_path_(arguments.find("report").value_or(default_report)) {
  if (report_path_.empty()) return;
  for (const auto& inputs : {arguments.files(), arguments.all("case"), arguments.all("tables")}) {
    for (const std::string& input : inputs) require_different_files(input, report_path_);
  }
  for (const std::string& output : arguments.all("output")) {
    if (std::filesystem::weakly_canonical(std::filesystem::absolute(output)) ==
        std::filesystem::weakly_canonical(std::filesystem::absolute(report_path_))) {
      throw Error("--report", "names the same file as --output", "choose another");
    }
  }
  report_.emplace(report_path_);
}

void Output::write_report(const report::Document& document) {
  report_->commit(report::to_html(title_, document));
  tell("report", report_path_.string());
}

}  // namespace embsim::cli
