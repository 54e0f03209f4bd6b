#pragma once

#include <string>

namespace embsim::ptx {

/// The PTX in a fat binary, which nvcc registers for each source file. Of several, it gives the one
/// for the newest GPU. Throws if there is none.
std::string ptx_of(const void* registered);

}  // namespace embsim::ptx
