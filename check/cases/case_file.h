#pragma once

#include <filesystem>
#include <memory>

#include "check/problem.h"
#include "core/base/files.h"

namespace embsim {

/// The outputs of a user's kernel, as a case holds them.
struct KernelOutputs {
  std::string name;  ///< "file", unless the case names its kernels.
  Outputs outputs;
};

/// A case file: an operator's inputs, and the outputs of any kernels that are to be judged.
struct Case {
  std::unique_ptr<Problem> problem;
  std::vector<KernelOutputs> kernels;
};

/// Reads a case as docs/how-to/checking.md describes it.
Case read_case(const std::filesystem::path& path);

/// Writes a case that `read_case` reads back exactly. Arrays that are long, or of a type that
/// inline numbers do not have, go into .npy files beside the case.
void write_case(const std::filesystem::path& path, const Slice& slice, const std::string& why);

/// Tells the cases that `write_case` wrote, which may be replaced, from a user's own files.
OutputKind shrunk_case_kind();

/// Whether the named output of the operator `op` is of floats, and not of integers.
bool holds_floats(std::string_view op, std::string_view output);

}  // namespace embsim
