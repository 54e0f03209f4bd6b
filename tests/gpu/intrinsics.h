#pragma once

#include <string>
#include <vector>

// Runs CUDA's intrinsics against their documented results, and returns the names of those that
// differ. A GPU, the interpreter and the emulator take the same test, which ties them together.

namespace embsim::cuda {
std::vector<std::string> wrong_intrinsics();
}

namespace embsim::emulated {
std::vector<std::string> wrong_intrinsics();
}
