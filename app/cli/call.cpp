#include "app/cli/call.h"

#include <thread>

#include <nlohmann/json.hpp>
#include "core/base/threads.h"
#include "embsim/mpi.h"
#include "runtime/sharding/ranks/agreement.h"
#include "runtime/sharding/ranks/launch.h"
#include "traces/hdf5_file.h"
#include "traces/recording/recording.h"

namespace embsim::cli {

namespace fs = std::filesystem;

Fields fields_of(CommonOptions& options) {
  return in_group(
      "Options of every command",
      {{"json", options.json, "print one JSON document in place of tables"},
       Field("report", options.report, "also write a page with plots").output().called("FILE.html"),
       {"overwrite", options.overwrite,
        "let outputs replace files that embsim did not write as such"},
       {"seed", options.stream.seed, "seeds whatever is random"},
       Field("threads", options.stream.threads, "the CPU threads; 0 is one for each core")
           .within(0)});
}

Field output_field(std::string_view name, std::string_view help) {
  return Field(name, fs::path(), help).output();
}

Field timeline_field() {
  return output_field("timeline", "also write a timeline, as JSON for Perfetto");
}

bool is_trace(const fs::path& path) {
  std::error_code reported_when_opened;
  return recording::is_recording(path) || path.extension() == ".h5" ||
         path.extension() == ".hdf5" ||
         (fs::is_regular_file(path, reported_when_opened) && hdf5::has_signature(path));
}

Call::Call(const Command& command, Value options, std::vector<std::string> files,
           ImportOptions import_defaults, Plugins plugins, EvictionScore score)
    : command_(command),
      given_(std::move(options)),
      files_(std::move(files)),
      import_defaults_(std::move(import_defaults)),
      plugins_(std::move(plugins)),
      score_(std::move(score)) {
  read_fields(given_, fields_of(common_), names_of(command.all_options));
  if (has("plan") && command.name != "plan" && command.name != "curve") {
    if (has("sharding")) throw Error("plan", "says what `sharding` does", "pass one of them");
    if (has("load_factor"))
      throw Error("plan", "says what `load_factor` does",
                  "to keep the plan's shards and resize its caches, give it as `sharding=FILE`");
  }
  if (const auto ranks = launch(); ranks && common_.stream.threads == 0) {
    const int cores = static_cast<int>(std::thread::hardware_concurrency());
    common_.stream.threads = std::clamp(cores / ranks->ranks_here, 1, thread_count(0));
  }
}

ExitStatus Call::run() {
  speak_as_rank(command_.uses_ranks ? world().rank() : 0);
  if (command_.uses_ranks) require_same_call(world(), "embsim " + command_.name);
  require_separate_outputs();
  if (has("report")) report_to(common_.report);
  if (has("csv")) {
    csv_.emplace(path("csv"),
                 OutputKind::starting_with("a table that this command wrote", command_.csv_header),
                 common_.overwrite);
  }
  if (has("timeline") && is_rank_zero()) {
    constexpr const char* kStart =
        "{\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":1,";
    timeline_.emplace(path("timeline"),
                      OutputKind::starting_with("a timeline that embsim wrote", kStart),
                      common_.overwrite);
  }
  return command_.run(*this);
}

void Call::require_separate_outputs() const {
  std::map<fs::path, std::string_view> outputs;
  for (const Field& output : command_.all_options) {
    if (!output.is_output || !has(output.name)) continue;
    const fs::path written = path(output.name);
    for (const std::string& file : files_) require_different_files(file, written);
    for (const Field& input : command_.all_options) {
      // Training may go on in the checkpoint that it resumes.
      if (input.kind != Field::Kind::path || input.is_output || !has(input.name) ||
          (input.name == "resume" && output.name == "output"))
        continue;
      for (const bool whole : {true, false}) {
        for (const Value& item : given_[input.name].items(whole))
          require_different_files(item.spelling(), written);
      }
    }
    std::error_code reported_when_written;
    const auto [other, is_new] = outputs.emplace(
        fs::weakly_canonical(fs::absolute(written), reported_when_written), output.name);
    if (!is_new)
      throw given_[output.name].error(fmt::format("names the same file as `{}`", other->second),
                                      "choose another");
  }
}

bool Call::has(std::string_view option) const {
  return given_.has(option) && given_[option].json() != false;
}

fs::path Call::path(std::string_view option, const fs::path& usual) const {
  return given_.has(option) ? given_[option].as<fs::path>() : usual;
}

void Call::import_files(const fs::path& output, std::size_t first) {
  auto options = read(import_defaults_);
  if (options.files.empty()) options.files.assign(files_.begin() + first, files_.end());
  options.progress = progress_meter("importing");
  const ImportResult result = import_trace(options, output);
  has_imported_ = true;
  tell("read", result.detected);
  for (const std::string& note : result.notes) {
    tell("note", note);
    warnings_.push_back(console().spell(note));  // Each says that the files may have been misread.
  }
}

void Call::refuse_import_options() const {
  for (const Field& option : command_.all_options) {
    if (option.group != kImportGroup || !given_.has(option.name)) continue;
    throw given_[option.name].error("applies only to files that are being imported",
                                    "leave it out, or pass those files in place of a trace");
  }
}

TraceReader Call::open_trace(std::size_t first) {
  if (files_.size() <= first)
    throw Error("TRACE", "is missing", "name a trace, or files to import");
  if (!is_trace(files_[first])) {
    // The reader keeps the file open, so its name can go at once.
    const TemporaryFile scratch(".h5");
    import_files(scratch.path(), first);
    return TraceReader(scratch.path());
  }
  if (files_.size() > first + 1)
    throw Error(files_[first + 1], "follows a trace",
                "pass one trace at a time, and join an option's values with commas");
  refuse_import_options();
  TraceReader trace(files_[first]);
  warn(trace.warnings());
  return trace;
}

std::optional<TraceReader> Call::open_any_trace() {
  if (!files_.empty()) return open_trace();
  refuse_import_options();
  return std::nullopt;
}

void Call::warn(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) {
    tell("warning", warning);
    warnings_.push_back(console().spell(warning));
  }
}

void Call::report_to(const fs::path& path) {
  if (report_ || !is_rank_zero()) return;
  common_.report = path;
  report_.emplace(path, OutputKind{"a report that embsim wrote", report::is_report},
                  common_.overwrite);
}

void Call::show(report::Document document, const std::string& json) {
  for (report::Block& block : document) {
    if (auto* paragraph = std::get_if<report::Paragraph>(&block))
      paragraph->text = console().spell(paragraph->text);
  }
  print(common_.json ? json : report::to_text(document));
  console().present(document);
  if (!report_) return;
  report_->commit(report::to_html(command_.title + (files_.empty() ? "" : " " + joined(files_)),
                                  document, warnings_));
  tell("report", common_.report.string());
}

report::Document Call::with_assumptions(report::Document document, report::Table assumed) {
  if (assumed.rows.empty()) return document;
  for (std::vector<std::string>& row : assumed.rows) row.back() = console().spell(row.back());
  document.emplace(document.begin() + 1, std::move(assumed));
  return document;
}

void Call::write_timelines(std::span<const Timeline> timelines) {
  if (timeline_) timeline_->commit(to_perfetto(timelines));
}

}  // namespace embsim::cli
