#pragma once

#include <string>
#include <vector>

// Runs CUDA's intrinsics against their documented results, and returns the names of those that
// differ. A GPU and the emulator pass the same test, which is what ties one to the other.

namespace embsim::cuda {
std::vector<std::string> wrong_intrinsics();
}

namespace embsim::emulated {
std::vector<std::string> wrong_intrinsics();
}
