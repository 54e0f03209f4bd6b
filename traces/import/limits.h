#pragma once

#include <cstddef>

// What an import refuses to go beyond. docs/importing.md states them.

namespace embsim::import_limits {

inline constexpr std::size_t kRowBytes = std::size_t{16} << 20;
inline constexpr std::size_t kColumns = std::size_t{1} << 16;
inline constexpr std::size_t kNesting = 64;
/// The values in one sample of an array.
inline constexpr std::size_t kSampleValues = std::size_t{1} << 24;

}  // namespace embsim::import_limits
