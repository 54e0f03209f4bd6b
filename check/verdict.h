#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "embsim/wrong_value.h"

namespace embsim {

struct Verdict {
  std::int64_t compared = 0;  ///< The values that were compared.
  std::int64_t wrong = 0;
  double worst = 0;  ///< The largest error over its bound, among fp32 and wrong floats.
  std::optional<WrongValue> first_wrong{};
  std::optional<WrongValue> worst_wrong{};
  std::string failure{};   ///< What is wrong, and where. Empty if nothing is.
  bool misshapen = false;  ///< An output has the wrong size.

  bool passed() const { return failure.empty(); }
  void add(const Verdict& other);
};

/// One float beside what it should be.
struct Comparison {
  std::int64_t position;
  float got;
  double expected;
  double bound;
  double error_over_bound;
};

/// Sums up the comparisons of one output, which come in any order.
class Tally {
 public:
  /// A tie in the rounding to 16 bits reaches the bound, which says nothing of the kernel, so only
  /// `fp32` outputs report how near they came.
  Tally(std::string output, bool fp32) : output_(std::move(output)), fp32_(fp32) {}

  void add(const Comparison& value);
  Verdict verdict(const std::function<std::string(std::int64_t)>& place_of) const;

 private:
  std::string output_;
  bool fp32_;
  Verdict verdict_;
  Comparison first_{};
  Comparison worst_{};
};

}  // namespace embsim
