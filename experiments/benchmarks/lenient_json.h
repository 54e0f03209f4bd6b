#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/value.h"

namespace embsim {

/// Finds the JSON documents in the output of programs that use Google Benchmark, and throws if
/// there is none. Unlike `Value::parse_json`, it passes over other text, reads NaN and Infinity as
/// null, and allows a key twice, as a counter named "threads" makes it. `file` and `hint` are for
/// errors.
std::vector<Value> parse_benchmark_documents(std::string_view output, const std::string& file,
                                             const std::string& hint);

}  // namespace embsim
