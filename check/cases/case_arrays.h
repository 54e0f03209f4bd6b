#pragma once

#include "core/base/fields.h"
#include "core/host_array.h"

// An array in a case file is written as nested lists, or as the path of a .npy file relative to the
// case. Inline numbers are fp32 or int64.

namespace embsim {

/// Parses a whole case, which is JSON that may also hold Python's NaN and Infinity.
Value parse_case(const std::string& text, const std::filesystem::path& folder);

/// A rectangular array of floats, with this many dimensions if that is given.
HostArray read_floats(const Value& value, std::optional<std::size_t> dimensions);
/// A rectangular array of floats of any type, widened to fp32.
HostArray read_fp32(const Value& value, std::optional<std::size_t> dimensions);
/// A rectangular array of integers, with this many dimensions.
HostArray read_integers(const Value& value, std::size_t dimensions);

/// A list of arrays of integers, which may differ in length.
std::vector<std::vector<std::int64_t>> read_integer_rows(const Value& value);

/// All integers end to end, however they are nested.
HostArray read_all_integers(const Value& value);
/// All integers end to end, widened to int64.
inline std::vector<std::int64_t> read_integer_list(const Value& value) {
  return read_all_integers(value).integers();
}

}  // namespace embsim
