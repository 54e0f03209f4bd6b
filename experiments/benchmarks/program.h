#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "experiments/benchmarks/compare.h"

namespace embsim {

/// Whether the file is a program or a script, as opposed to results.
bool is_program(const std::filesystem::path& path);

/// An `embsim` of any version that has `bench`, which gets these further words.
BuildUnderTest build_under_test(const std::filesystem::path& program,
                                const std::vector<std::string>& words, const std::string& filter);

}  // namespace embsim
