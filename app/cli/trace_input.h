#pragma once

#include <filesystem>

#include "app/cli/arguments.h"
#include "embsim/trace.h"

namespace embsim::cli {

OptionGroup import_options(
    std::string title = "Options for other files than traces, which are imported first");

/// By its name or its content.
bool is_trace(const std::filesystem::path& path);

/// Imports the command's files, and prints the importer's notes.
void import_files(const Arguments& arguments, const std::filesystem::path& output);

/// The trace that the command's files name: either one trace, or files to import on the way.
TraceReader open_trace(const Arguments& arguments);

/// Throws if an import option is given although nothing is imported.
void refuse_import_options(const Arguments& arguments);

}  // namespace embsim::cli
