#include "app/cli/output.h"

#include <thread>

#include "core/base/threads.h"
#include "runtime/sharding/ranks/launch.h"

namespace embsim::cli {

OptionGroup common_options() {
  return {"Options of every command",
          {{"json", "", "print one JSON document in place of tables"},
           {"report", "FILE.html", "also write a page with plots"},
           {"overwrite", "", "let outputs replace files that embsim did not write as such"},
           {"seed", "N", "seeds whatever is random (default 0)"},
           {"threads", "N", "CPU threads (default: one a core)"},
           {"help,h", "", "show this"}}};
}

StreamOptions stream_options(const Arguments& arguments) {
  StreamOptions options;
  arguments.read("threads", options.threads);
  arguments.read("seed", options.seed);
  if (options.threads < 0) {
    throw Error("--threads", fmt::format("{} is negative", options.threads), "0 gives one a core");
  }
  if (const auto ranks = launch(); ranks && options.threads == 0) {
    const int cores = static_cast<int>(std::thread::hardware_concurrency());
    options.threads = std::clamp(cores / ranks->ranks_here, 1, thread_count(0));
  }
  return options;
}

Output::Output(const Arguments& arguments, std::string title,
               const std::filesystem::path& default_report)
    : title_(std::move(title)),
      json_(arguments.has("json")),
      overwrite_(arguments.has("overwrite")),
      csv_path_(arguments.find("csv").value_or("")),
      report_path_(arguments.find("report").value_or(default_report)) {
  namespace fs = std::filesystem;
  std::map<fs::path, std::string> outputs;
  for (const auto& [option, path] :
       {std::pair("--output", fs::path(arguments.find("output").value_or(""))),
        {"--report", report_path_},
        {"--csv", csv_path_},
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
  if (!is_rank_zero()) return;
  if (!report_path_.empty())
    report_.emplace(report_path_, OutputKind{"a report that embsim wrote", report::is_report},
                    overwrite_);
  if (const auto path = arguments.find("timeline")) {
    constexpr const char* kStart =
        "{\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":1,";
    timeline_.emplace(*path, OutputKind::starting_with("a timeline that embsim wrote", kStart),
                      overwrite_);
  }
}

void Output::open_csv(const std::string& header) {
  if (!csv_path_.empty())
    csv_.emplace(csv_path_, OutputKind::starting_with("a table that this command wrote", header),
                 overwrite_);
}

void Output::write_timelines(std::span<const Timeline> timelines) {
  if (timeline_) timeline_->commit(to_perfetto(timelines));
}

void Output::write_report(const report::Document& document) {
  report_->commit(report::to_html(title_, document));
  tell("report", report_path_.string());
}

}  // namespace embsim::cli
