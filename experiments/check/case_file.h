#pragma once

#include <filesystem>
#include <memory>

#include "reference/check/problem.h"

namespace embsim {

struct Case {
  std::unique_ptr<Problem> problem;
  Outputs outputs;  ///< What the file says that the problem gives.
};

/// Reads a case as docs/checking.md describes it.
Case read_case(const std::filesystem::path& path);

}  // namespace embsim
