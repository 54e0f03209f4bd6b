#include "experiments/cli/output.h"

#include <unistd.h>

#include <cstdio>
#include <thread>

#include "core/tasks.h"
#include "runtime/ranks/launch.h"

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
           {"threads", "N", "CPU threads (default: one a core)"},
           {"help,h", "", "show this"}}};
}

StreamOptions stream_options(const Arguments& arguments) {
  StreamOptions options;
  arguments.read("threads", options.threads);
  arguments.read("seed", options.seed);
  if (options.threads < 0) {
    throw Error("--threads", formatted("{} is negative", options.threads), "0 gives one a core");
  }
  if (const auto ranks = launch(); ranks && options.threads == 0) {
    const int cores = static_cast<int>(std::thread::hardware_concurrency());
    options.threads = std::clamp(cores / ranks->ranks_here, 1, thread_count(0));
  }
  return options;
}

bool speaks() { return !launch() || launch()->rank == 0; }

void show_progress(const std::string& text) {
  std::fputs((kEraseLine + text).c_str(), stderr);
  progress_on_screen = true;
}

std::function<void(double)> progress_meter(std::string activity) {
  if (isatty(STDERR_FILENO) == 0) return {};
  return [name = std::move(activity), shown = -1](double share) mutable {
    const auto percent = static_cast<int>(100 * share);
    if (std::exchange(shown, percent) == percent) return;
    show_progress(formatted("{}: {}%", name, percent));
  };
}

void clear_progress() {
  if (std::exchange(progress_on_screen, false)) std::fputs(kEraseLine, stderr);
}

void tell(std::string_view kind, const std::string& message) {
  if (!speaks() && kind != "error" && kind != "hint") return;
  clear_progress();
  std::fputs(formatted("{}: {}\n", kind, printable(message)).c_str(), stderr);
}

void warn(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) tell("warning", warning);
}

void print(const std::string& text) {
  if (!speaks()) return;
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
  namespace fs = std::filesystem;
  std::map<fs::path, std::string> outputs;
  for (const auto& [option, path] :
       {std::pair("--output", fs::path(arguments.find("output").value_or(""))),
        {"--report", report_path_},
        {"--csv", arguments.find("csv").value_or("")},
        {"--timeline", arguments.find("timeline").value_or("")}}) {
    if (path.empty()) continue;
    for (const auto& inputs :
         {arguments.files(), arguments.all("case"), arguments.all("tables"),
          arguments.all("sharding"), arguments.all("plan"), arguments.all("model"),
          arguments.all("hardware"), arguments.all("nccl"), arguments.list("schedule"),
          arguments.list("from-profile")}) {
      for (const std::string& input : inputs) require_different_files(input, path);
    }
    for (const std::string& resumed : arguments.all("resume")) {
      if (std::string_view(option) != "--output") require_different_files(resumed, path);
    }
    std::error_code reported_when_written;
    const auto [other, is_new] =
        outputs.emplace(fs::weakly_canonical(fs::absolute(path), reported_when_written), option);
    if (!is_new) throw Error(option, "names the same file as " + other->second, "choose another");
  }
  if (!speaks()) return;
  if (!report_path_.empty()) report_.emplace(report_path_);
  if (const auto path = arguments.find("csv")) csv_.emplace(*path);
  if (const auto path = arguments.find("timeline")) timeline_.emplace(*path);
}

void Output::write_timelines(std::span<const Timeline> timelines) {
  if (timeline_) timeline_->commit(to_perfetto(timelines));
}

void Output::write_report(const report::Document& document) {
  report_->commit(report::to_html(title_, document));
  tell("report", report_path_.string());
}

}  // namespace embsim::cli
