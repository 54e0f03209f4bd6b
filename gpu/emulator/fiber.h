#pragma once

#include <boost/context/fiber.hpp>
#include <cstddef>
#include <functional>

namespace embsim::emulated {

/// A Boost.Context fiber on a pooled stack, which tells AddressSanitizer about its switches.
/// Destroying a suspended fiber unwinds it.
class Fiber {
 public:
  static constexpr int kMaxLive = 1024;

  Fiber() = default;
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// Runs `body`, or goes on with it, until it yields or returns. Returns whether it yielded.
  bool resume(const std::function<void()>& body);
  /// Called by the body, to return from `resume`.
  void yield();

  static bool is_on_stack(const void* address);

 private:
  void start(const std::function<void()>& body);
  void leave(void** sanitizer_state);
  void arrive(void* sanitizer_state);

  boost::context::fiber other_side_;  ///< The body while it is suspended, else its caller.
  void* stack_ = nullptr;
  bool cancelled_ = false;
  const void* caller_stack_ = nullptr;
  std::size_t caller_stack_bytes_ = 0;
};

}  // namespace embsim::emulated
