#pragma once

#include <filesystem>
#include <memory>

#include "check/problem.h"

namespace embsim {

/// The outputs of a user's kernel, as a case holds them.
struct KernelOutputs {
  std::string name;  ///< "file", unless the case names its kernels.
  Outputs outputs;
};

struct Case {
  std::unique_ptr<Problem> problem;
  std::vector<KernelOutputs> kernels;
};

/// Reads a case as docs/how-to/checking.md describes it.
Case read_case(const std::filesystem::path& path);

/// Whether that output of that operator is of floats, and not of integers.
bool holds_floats(std::string_view op, std::string_view output);

}  // namespace embsim
