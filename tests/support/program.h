#pragma once

#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>
#include <string>

#include "core/base/files.h"
#include "tests/support/support.h"

namespace embsim::test {

struct Outcome {
  int status;
  std::string out;
  std::string err;  ///< Each message is on one line, even if the program wrapped it.

  /// The output on one line, in which a phrase can be found wherever the program wrapped it.
  std::string prose() const { return absl::StrReplaceAll(out, {{"\n", " "}}); }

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
  return {WEXITSTATUS(status), read_file(streams / "out"),
          absl::StrReplaceAll(read_file(streams / "err"), {{"\n  ", " "}})};
}

}  // namespace embsim::test
