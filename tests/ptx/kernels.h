#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

// The test kernels that nvcc compiles, for tests that the host compiler does.

namespace embsim::ptx {

/// Kernels of the type `void(int* values, bool bug)`, from planted.cu and from libraries.cu. Each
/// is right without `bug`.
extern const std::map<std::string, const void*> kPlanted, kWithLibraries;
/// The threads of their blocks, and where the parts of their array start and end.
inline constexpr int kThreads = 64, kZeros = 192, kUnwritten = 256, kEnd = 320;
/// The two `__constant__` numbers that the kernel `scaled` multiplies by and adds.
extern const void* const kCoefficients;

template <class Kernel>
const void* address(Kernel* kernel) {
  return reinterpret_cast<const void*>(kernel);
}

/// Evaluates many expressions on each pair of inputs, on the host or in a kernel.
std::vector<std::uint64_t> evaluate(const std::vector<std::uint64_t>& inputs, bool on_device);
inline constexpr int kExpressions = 68;

}  // namespace embsim::ptx
