#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

namespace embsim {

/// Follows a cache from empty until it has missed as many rows as it holds. Until then its misses
/// are those of a cold start.
class CacheFill {
 public:
  /// The trace has so many `batches`.
  CacheFill(std::int64_t rows, std::int64_t batches) : rows_(rows), half_way_(batches / 2) {}

  void add_batch(std::int64_t distinct_misses) {
    if (is_filled()) return;
    missed_ += distinct_misses;
    if (++batches_ == half_way_) missed_by_half_way_ = missed_;
  }

  bool is_filled() const { return missed_ >= rows_; }
  bool is_idle() const { return missed_ == 0; }

  /// If it has not filled, this assumes that the distinct rows go on growing as a power of the
  /// batches (Heaps' law). They tend to fall behind that, so it is on the low side.
  std::optional<std::int64_t> batches_to_fill() const {
    if (is_filled()) return batches_;
    const auto log_ratio = [](std::int64_t a, std::int64_t b) {
      return std::log(static_cast<double>(a) / static_cast<double>(b));
    };
    const double power = missed_by_half_way_ == 0 ? 1
                                                  : log_ratio(missed_, missed_by_half_way_) /
                                                        log_ratio(batches_, half_way_);
    const double batches =
        static_cast<double>(batches_) * std::exp(log_ratio(rows_, missed_) / power);
    return batches < 1e12 ? std::optional(static_cast<std::int64_t>(std::ceil(batches)))
                          : std::nullopt;
  }

 private:
  std::int64_t rows_;
  std::int64_t half_way_;
  std::int64_t batches_ = 0;
  std::int64_t missed_ = 0;
  std::int64_t missed_by_half_way_ = 0;
};

}  // namespace embsim
