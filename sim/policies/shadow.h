#pragma once

#include <cstdint>
#include <vector>

namespace embsim {

/// Stands for a cache without sets that holds the rows with the highest scores. A row's score
/// starts at 0, and only rises. Rows with one score are held either all or not at all.
class Shadow {
 public:
  explicit Shadow(std::int64_t rows) : room_(rows) {}

  bool holds(std::int32_t score) const { return score >= least_; }

  /// A row gives up its score, in order to `join` a higher one.
  void leave(std::int32_t score) {
    --rows_with_[score];
    room_ += holds(score) ? 1 : 0;
  }

  void join(std::int32_t score, std::int64_t rows) {
    if (score >= std::ssize(rows_with_)) rows_with_.resize(score + 1);
    rows_with_[score] += static_cast<std::int32_t>(rows);
    room_ -= holds(score) ? rows : 0;
  }

  /// Call it once all of a batch's rows have joined.
  void drop_lowest() {
    for (; room_ < 0; ++least_) room_ += rows_with_[least_];
  }

 private:
  std::int64_t room_;
  std::int64_t least_ = 1;
  std::vector<std::int32_t> rows_with_{0};
};

}  // namespace embsim
