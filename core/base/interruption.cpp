#include "core/base/interruption.h"

#include <utility>

namespace embsim {
namespace {

thread_local const std::function<void()>* current = nullptr;

}  // namespace

InterruptionCheck::InterruptionCheck(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(current, &check_)) {}

InterruptionCheck::~InterruptionCheck() { current = outer_; }

void interruption_point() {
  if (current != nullptr) (*current)();
}

}  // namespace embsim
