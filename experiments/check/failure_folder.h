#pragma once

#include <filesystem>
#include <set>

#include "check/problem.h"
#include "embsim/check.h"

namespace embsim {

/// Names and writes shrunk cases. It replaces those of earlier runs, but none that is being
/// checked.
class FailureFolder {
 public:
  explicit FailureFolder(const CheckOptions& options);

  std::filesystem::path write(const Check& check, const Slice& slice);

 private:
  std::filesystem::path folder_;
  std::set<std::filesystem::path> taken_;
};

}  // namespace embsim
