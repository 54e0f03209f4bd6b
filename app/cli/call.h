#pragma once

#include "app/cli/command.h"
#include "app/cli/console.h"
#include "app/report/assumptions.h"
#include "app/report/views.h"
#include "core/base/files.h"
#include "embsim/eviction.h"
#include "embsim/policy.h"
#include "embsim/trace_import.h"

namespace embsim::cli {

/// The heading of the options that a command has only because it `imports`.
inline constexpr std::string_view kImportGroup = "Options for importing other files than traces";

/// The options that mean the same in every command.
struct CommonOptions {
  bool json = false;
  std::filesystem::path report{};
  bool overwrite = false;
  StreamOptions stream{};
};
Fields fields_of(CommonOptions& options);

/// Declares an option that names a file to write, which its command reads with `Call::path`.
Field output_field(std::string_view name, std::string_view help);
/// The option `timeline`, whose file `Call::write_timelines` writes.
Field timeline_field();

/// Whether the path is a trace or a recording, as far as its name or its first bytes tell.
bool is_trace(const std::filesystem::path& path);

/// One use of a command: its options and files, and where its result goes.
class Call {
 public:
  /// An import starts from `import_defaults`, and reads their files, if any, in place of `files`.
  /// The options may name the `plugins`, and the rule `score`.
  Call(const Command& command, Value options, std::vector<std::string> files,
       ImportOptions import_defaults = {}, Plugins plugins = {}, EvictionScore score = {});

  /// Refuses bad outputs before any work, and then runs the command.
  ExitStatus run();

  const std::vector<std::string>& files() const { return files_; }
  const CommonOptions& common() const { return common_; }
  const Value& given() const { return given_; }
  const Plugins& plugins() const { return plugins_; }
  const EvictionScore& score() const { return score_; }
  /// Whether the option is given, as anything but false.
  bool has(std::string_view option) const;
  /// Gives the path that an option names, or `usual` if the option is absent.
  std::filesystem::path path(std::string_view option,
                             const std::filesystem::path& usual = {}) const;

  /// Reads a job's options over the defaults in `options`, with those common ones that it has.
  template <class Options>
  Options read(Options options = {}) const {
    read_fields(given_, fields_of(options), names_of(command_.all_options));
    if constexpr (requires { options.stream; }) options.stream = common_.stream;
    if constexpr (requires { options.threads; }) options.threads = common_.stream.threads;
    if constexpr (requires { options.seed; }) options.seed = common_.stream.seed;
    if constexpr (requires { options.overwrite; }) options.overwrite = common_.overwrite;
    if constexpr (requires { options.plugins; }) options.plugins = plugins_;
    if constexpr (requires { options.kv.score; }) {
      if (options.kv.rule == EvictionRule::score) options.kv.score = score_;
    }
    if constexpr (requires { options.progress = Progress(); }) {
      if (!command_.activity.empty()) options.progress = progress_meter(command_.activity);
    }
    return options;
  }

  /// Opens the files from `first` on: one trace, or other files, which are imported on the way.
  TraceReader open_trace(std::size_t first = 0);
  /// Does what `open_trace` does, but gives none if the command has no file.
  std::optional<TraceReader> open_any_trace();
  /// Imports the files from `first` on, and tells the importer's notes.
  void import_files(const std::filesystem::path& output, std::size_t first = 0);

  /// Tells the warnings, and keeps them for the report.
  void warn(const std::vector<std::string>& warnings);

  /// Makes `show` write a report to `path`, unless the options name another place.
  void report_to(const std::filesystem::path& path);

  /// Prints the result, and writes the report, the table and the timelines that are asked for.
  /// What was `assumed` follows the answer. Gives the command's exit status, which says whether
  /// what it checks has `passed`.
  template <class Result>
  ExitStatus show(const Result& result, bool passed = true, const report::Table& assumed = {}) {
    if constexpr (requires { result.warnings; }) warn(result.warnings);
    show(with_assumptions(report::describe(result), assumed),
         common_.json ? dump(Value::of(result)) : "");
    if constexpr (requires { report::to_csv(result); }) {
      if (csv_) csv_->commit(report::to_csv(result));
    }
    if constexpr (requires { result.timelines; }) write_timelines(result.timelines);
    return passed ? kDone : kCheckFailed;
  }
  /// Shows the result of a job that ran with these options, and on this trace if it has one.
  template <class Result, class Options>
  ExitStatus show_job(const Result& result, const Options& options, TraceReader* trace,
                      bool passed = true) {
    return show(result, passed, report::assumptions_of(inputs(trace), options, result));
  }
  /// What a job's table of assumptions needs to know of this call.
  report::Inputs inputs(TraceReader* trace) const { return {given_, trace, has_imported_}; }
  void write_timelines(std::span<const Timeline> timelines);

 private:
  void require_separate_outputs() const;
  void refuse_import_options() const;
  static report::Document with_assumptions(report::Document document, report::Table assumed);
  void show(report::Document document, const std::string& json);

  const Command& command_;
  Value given_;
  std::vector<std::string> files_;
  ImportOptions import_defaults_;
  Plugins plugins_;
  EvictionScore score_;
  CommonOptions common_;
  bool has_imported_ = false;
  std::vector<std::string> warnings_;
  std::optional<PendingFile> report_;
  std::optional<PendingFile> csv_;
  std::optional<PendingFile> timeline_;
};

}  // namespace embsim::cli
