#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/host_array.h"

namespace embsim {

/// What precedes the elements in a .npy file.
struct NpyHeader {
  /// `start` is the file's first bytes, or all of them.
  NpyHeader(std::string_view start, const std::string& place);

  std::string descr;  ///< NumPy's name for the type, such as <i8.
  bool fortran_order;
  std::vector<std::int64_t> shape;
  std::int64_t elements = 1;  ///< The product of the shape, at most 2^56.
  std::int64_t bytes;         ///< The header's own size.
};

/// Throws unless the file has as many bytes of elements as its header declares.
void require_npy_size(std::int64_t declared, std::int64_t present, const std::string& place);

/// The bytes of the header for an array in C order.
std::string npy_header(DType dtype, const std::vector<std::int64_t>& shape);

/// Reads a NumPy array of little-endian float32, float16, bfloat16, int32 or int64 in C order.
/// NumPy has no name for bfloat16 and saves it as two raw bytes, which is how it is recognised.
HostArray read_npy(const std::filesystem::path& path);

/// The bytes of a .npy file that holds the array.
std::string to_npy(const HostArray& array);

}  // namespace embsim
