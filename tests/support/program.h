#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "core/base/files.h"
#include "tests/support/support.h"

namespace embsim::test {

struct Outcome {
  int status;
  std::string out;
  std::string err;

  nlohmann::json json() const {
    INFO(err);
    REQUIRE(status == 0);
    return nlohmann::json::parse(out);
  }
};

/// Runs a shell command in the scratch folder, where `embsim` is the program that was built.
inline Outcome shell(const Scratch& folder, const std::string& command) {
  const Scratch streams;
  const std::string line = "cd '" + folder.path().string() + "' && PATH='" +
                           program_folder().string() + "':$PATH && (" + command + ") >'" +
                           (streams / "out").string() + "' 2>'" + (streams / "err").string() + "'";
  const int status = std::system(line.c_str());
  return {WEXITSTATUS(status), read_file(streams / "out"), read_file(streams / "err")};
}

}  // namespace embsim::test
