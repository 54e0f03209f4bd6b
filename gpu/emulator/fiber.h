#pragma once

#include <boost/context/fiber.hpp>
#include <functional>

namespace embsim::emulated {

/// A Boost.Context fiber on a pooled stack. Destroying a suspended fiber unwinds it.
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

 private:
  void start(const std::function<void()>& body);

  boost::context::fiber other_side_;  ///< The body while it is suspended, else its caller.
  bool cancelled_ = false;
};

}  // namespace embsim::emulated
