#pragma once

#include <filesystem>
#include <string>

#include "check/problem.h"
#include "core/base/files.h"

namespace embsim {

/// Writes a case that `read_case` reads back exactly. Arrays that are long, or of a type that
/// inline numbers do not have, go into .npy files beside it.
void write_case(const std::filesystem::path& path, const Slice& slice, const std::string& why);

OutputKind shrunk_case_kind();

}  // namespace embsim
