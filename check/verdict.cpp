#include "check/verdict.h"

#include <algorithm>
#include <cmath>

#include "core/base/text.h"

namespace embsim {
namespace {

std::string difference_of(const Comparison& value) {
  if (value.bound == 0) {
    return fmt::format("got {}, expected exactly {}", value.got,
                       static_cast<float>(value.expected));
  }
  std::string text =
      fmt::format("got {}, expected {:.9g} within {:.2g}", value.got, value.expected, value.bound);
  if (std::isinf(value.error_over_bound)) return text;
  return fmt::format("{}, so it is off by {:.3g} times its bound", text, value.error_over_bound);
}

}  // namespace

void Verdict::add(const Verdict& other) {
  compared += other.compared;
  wrong += other.wrong;
  misshapen |= other.misshapen;
  worst = std::max(worst, other.worst);
  if (passed()) {
    failure = other.failure;
    first_wrong = other.first_wrong;
  }
  if (other.worst_wrong &&
      (!worst_wrong || other.worst_wrong->error_over_bound > worst_wrong->error_over_bound)) {
    worst_wrong = other.worst_wrong;
  }
}

void Tally::add(const Comparison& value) {
  const double ratio = value.error_over_bound;
  ++verdict_.compared;
  if (fp32_ || ratio > 1) verdict_.worst = std::max(verdict_.worst, ratio);
  if (ratio <= 1) return;
  if (verdict_.wrong++ == 0 || value.position < first_.position) first_ = value;
  if (ratio > worst_.error_over_bound) worst_ = value;
}

Verdict Tally::verdict(const std::function<std::string(std::int64_t)>& place_of) const {
  Verdict verdict = verdict_;
  if (verdict.wrong == 0) return verdict;
  const auto describe = [&](const Comparison& value) {
    return WrongValue{output_, value.position, place_of(value.position), difference_of(value),
                      value.error_over_bound};
  };
  verdict.first_wrong = describe(first_);
  verdict.worst_wrong = describe(worst_);
  verdict.failure = verdict.first_wrong->place + ": " + verdict.first_wrong->difference;
  return verdict;
}

}  // namespace embsim
