#pragma once

#include "app/cli/command.h"
#include "app/cli/console.h"
#include "app/report/views.h"
#include "core/base/files.h"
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

/// An option that names a file to write, which its command reads with `Call::path`.
Field output_field(std::string_view name, std::string_view help);
Field timeline_field();

/// By its name or its content.
bool is_trace(const std::filesystem::path& path);

/// One use of a command: its options and files, and where its result goes.
class Call {
 public:
  /// An import starts from `import_defaults`. If those name files, it reads them in place of these.
  Call(const Command& command, Value options, std::vector<std::string> files,
       ImportOptions import_defaults = {});

  /// Refuses bad outputs before any work, and then runs the command.
  ExitStatus run();

  const std::vector<std::string>& files() const { return files_; }
  const CommonOptions& common() const { return common_; }
  const Value& given() const { return given_; }
  /// Whether the option is given, as anything but false.
  bool has(std::string_view option) const;
  std::filesystem::path path(std::string_view option,
                             const std::filesystem::path& usual = {}) const;

  /// A job's options: those that are given, over `options`, and the common ones that it has.
  template <class Options>
  Options read(Options options = {}) const {
    read_fields(given_, fields_of(options), names_of(command_.all_options));
    if constexpr (requires { options.stream; }) options.stream = common_.stream;
    if constexpr (requires { options.threads; }) options.threads = common_.stream.threads;
    if constexpr (requires { options.seed; }) options.seed = common_.stream.seed;
    if constexpr (requires { options.overwrite; }) options.overwrite = common_.overwrite;
    if constexpr (requires { options.progress = Progress(); }) options.progress = progress();
    return options;
  }
  Progress progress() const;

  /// The trace that the files from `first` on name: one trace, or files to import on the way.
  TraceReader open_trace(std::size_t first = 0) const;
  /// The same, or none if there is no file.
  std::optional<TraceReader> open_any_trace() const;
  /// Imports the files from `first` on, and tells the importer's notes.
  void import_files(const std::filesystem::path& output, std::size_t first = 0) const;

  /// Writes a report there, unless the options name another place.
  void report_to(const std::filesystem::path& path);

  /// Prints the result, and writes the report, the table and the timelines that are asked for.
  template <class Result>
  void show(const Result& result) {
    if constexpr (requires { result.warnings; }) warn(result.warnings);
    show(report::describe(result), common_.json ? dump(Value::of(result)) : "");
    if constexpr (requires { report::to_csv(result); }) {
      if (csv_) csv_->commit(report::to_csv(result));
    }
    if constexpr (requires { result.timelines; }) write_timelines(result.timelines);
  }
  void write_timelines(std::span<const Timeline> timelines);

 private:
  void require_separate_outputs() const;
  void refuse_import_options() const;
  void show(report::Document document, const std::string& json);

  const Command& command_;
  Value given_;
  std::vector<std::string> files_;
  ImportOptions import_defaults_;
  CommonOptions common_;
  std::optional<PendingFile> report_;
  std::optional<PendingFile> csv_;
  std::optional<PendingFile> timeline_;
};

}  // namespace embsim::cli
