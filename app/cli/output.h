#pragma once

#include <filesystem>
#include <optional>

#include "app/cli/arguments.h"
#include "app/cli/console.h"
#include "app/report/bench_views.h"
#include "app/report/views.h"
#include "core/base/files.h"
#include "embsim/backend.h"

namespace embsim::cli {

/// The options that mean the same in every command.
OptionGroup common_options();
StreamOptions stream_options(const Arguments& arguments);

/// Where a command's result goes. Make it before the work, so that a bad path is refused first.
class Output {
 public:
  Output(const Arguments& arguments, std::string title,
         const std::filesystem::path& default_report = {});

  /// For a command that has --csv. An earlier table is known by its `header`.
  void open_csv(const std::string& header);

  template <class Result>
  void show(const Result& result) {
    using report::describe, report::to_json;
    const report::Document document = describe(result);
    print(json_ ? to_json(result) : report::to_text(document));
    console().present(document);
    if constexpr (requires { report::to_csv(result); }) {
      if (csv_) csv_->commit(report::to_csv(result));
    }
    if (report_) write_report(document);
  }

  /// If they are asked for.
  void write_timelines(std::span<const Timeline> timelines);

 private:
  void write_report(const report::Document& document);

  std::string title_;
  bool json_;
  bool overwrite_;
  std::filesystem::path csv_path_;
  std::filesystem::path report_path_;
  std::optional<PendingFile> report_;
  std::optional<PendingFile> csv_;
  std::optional<PendingFile> timeline_;
};

}  // namespace embsim::cli
