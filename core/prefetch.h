#pragma once

namespace embsim {

/// Asks for a line that is probably in no cache, and is needed some dozens of steps on. It goes to
/// the second level, which can await more lines at once than the first.
[[gnu::always_inline]] inline void request_line(const void* address) {
  __builtin_prefetch(address, 0, 2);
}

}  // namespace embsim
