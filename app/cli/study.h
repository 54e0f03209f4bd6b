#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>
#include "app/cli/command.h"

namespace embsim::cli {

/// A grid of runs of one command. docs/how-to/sweeps.md describes its file.
struct Study {
  struct Run {
    std::string trace;
    std::uint64_t seed;
    Json options;  ///< As in the file.
    Job job;
  };

  std::string command;
  std::vector<std::string> options{};  ///< The names of those that it sets.
  std::vector<std::string> figures{};  ///< The keys of a result that go into the table.
  std::vector<Run> runs{};
};

/// Every run's options are read here, so that a misspelt one is refused before any work. `seed` is
/// the default.
Study read_study(const std::filesystem::path& path, std::uint64_t seed);

}  // namespace embsim::cli
