#pragma once

#include "core/base/fields.h"
#include "core/host_array.h"

// An array in a case file is written as nested lists, or as the path of a .npy file relative to the
// case. Inline numbers are fp32 or int64.

namespace embsim {

/// A whole case. Besides JSON it takes Python's NaN and Infinity.
Value parse_case(const std::string& text, const std::filesystem::path& folder);

// Rectangular arrays, with this many dimensions if that is given.
HostArray read_floats(const Value& value, std::optional<std::size_t> dimensions);
HostArray read_integers(const Value& value, std::size_t dimensions);

/// A list of arrays of integers, which may differ in length.
std::vector<std::vector<std::int64_t>> read_integer_rows(const Value& value);

/// All integers end to end, however they are nested.
HostArray read_all_integers(const Value& value);

}  // namespace embsim
