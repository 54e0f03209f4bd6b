#pragma once

#include "core/portable/element_math.h"

namespace embsim {

/// Asks for a line that is probably in no cache, and is needed some dozens of steps on. It goes to
/// the second level, which can await more lines at once than the first.
[[gnu::always_inline]] EMBSIM_HOST_DEVICE inline void request_line(
    [[maybe_unused]] const void* address) {
#ifndef __CUDA_ARCH__  // A GPU hides the wait with other threads.
  __builtin_prefetch(address, 0, 2);
#endif
}

}  // namespace embsim
