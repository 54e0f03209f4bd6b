#pragma once

#include <filesystem>
#include <string>

#include "core/host_array.h"

namespace embsim {

/// Reads a NumPy array of little-endian float32, float16, bfloat16, int32 or int64 in C order.
/// NumPy has no name for bfloat16 and saves it as two raw bytes, which is how it is recognised.
HostArray read_npy(const std::filesystem::path& path);

/// The bytes of such a file.
std::string to_npy(const HostArray& array);

}  // namespace embsim
