#pragma once

#include <cstdint>

#include "core/portable/random.h"
#include "embsim/types.h"

namespace embsim {

/// Draws rows so that the k-th most popular has probability proportional to k^-exponent, in
/// constant time and memory. An exponent of 0 is uniform. Popular rows are scattered over the
/// table, as hashed ids are, so that they share neither pages nor cache lines.
class ZipfRows {
 public:
  ZipfRows(std::int64_t rows, double exponent);

  Row operator()(Random& random) const;

 private:
  std::int64_t draw_rank(Random& random) const;
  double area(double x) const;
  double inverse_area(double y) const;

  std::int64_t rows_;
  double exponent_;
  double first_area_;
  double last_area_;
  double sure_distance_;
  std::int64_t stride_;
};

}  // namespace embsim
