#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

// The test kernels that nvcc compiles, for tests that the host compiler does.

namespace embsim::ptx {

/// Kernels of the type `void(int* values, bool bug)`, from planted.cu. Each is right without `bug`.
extern const std::map<std::string, const void*> kPlanted;

/// Evaluates many expressions on each pair of inputs, on the host or in a kernel.
std::vector<std::uint64_t> evaluate(const std::vector<std::uint64_t>& inputs, bool on_device);
inline constexpr int kExpressions = 64;

}  // namespace embsim::ptx
