#pragma once

#include <functional>

namespace embsim {

/// While it lives, long work on this thread calls `check` often, which ends that work by throwing.
class InterruptionCheck {
 public:
  explicit InterruptionCheck(std::function<void()> check);
  InterruptionCheck(const InterruptionCheck&) = delete;
  InterruptionCheck& operator=(const InterruptionCheck&) = delete;
  ~InterruptionCheck();

 private:
  std::function<void()> check_;
  const std::function<void()>* outer_;
};

/// Runs this thread's check, if it has one.
void interruption_point();

}  // namespace embsim
