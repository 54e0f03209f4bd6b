#include <chrono>

#include "embsim/forward.h"

// Linked into a second `embsim`, where every call of tbe_forward comes here, and takes 15% longer.

namespace embsim {

void real_forward(Stream& stream, const ForwardArgs& args, AnyView output) asm("__real_" FORWARD);
void slow_forward(Stream& stream, const ForwardArgs& args, AnyView output) asm("__wrap_" FORWARD);

void slow_forward(Stream& stream, const ForwardArgs& args, AnyView output) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  real_forward(stream, args, output);
  const auto end = start + (Clock::now() - start) * 1.15;
  while (Clock::now() < end) {
  }
}

}  // namespace embsim
