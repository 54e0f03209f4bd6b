#pragma once

#include <Eigen/Core>
#include <optional>

#include "core/portable/cached_rows.h"
#include "core/portable/stochastic_rounding.h"

// Stochastic rounding is borrowed from the tuned backends. No check relies on it: they take either
// neighbour of the exact value, and look for bias.

namespace embsim::plain {

/// Calls `use` with a value of Eigen's type for `dtype`.
template <class Use>
void with_scalar(DType dtype, const Use& use) {
  if (dtype == DType::fp16) return use(Eigen::half{});
  if (dtype == DType::bf16) return use(Eigen::bfloat16{});
  return use(float{});
}

/// The elements of an array from `first` on.
inline StoredRow elements_from(ConstAnyView array, std::int64_t first) {
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(array.data()));
  return {bytes + first * size_of(array.dtype()), array.dtype()};
}

/// The row of the lookup at `position`: in its line if it has one, and else in its table.
inline StoredRow find_row(const TableView& table, Row row, const CachedRows& cache,
                          std::int64_t position) {
  const CacheLine line = cache.line_of(position);
  return line == kNotCached ? elements_from(table.weights, row * table.dim) : cache.lines[line];
}

inline Eigen::ArrayXd read_row(StoredRow row, int width) {
  Eigen::ArrayXd values;
  with_scalar(row.dtype, [&]<class Scalar>(Scalar) {
    values = Eigen::ArrayX<Scalar>::Map(static_cast<const Scalar*>(row.data), width)
                 .template cast<double>();
  });
  return values;
}

/// Rounds to fp32, and then to the row's type: to nearest, unless `round` is given.
inline void write_row(StoredRow row, const Eigen::ArrayXd& values,
                      const std::optional<portable::StochasticRounding>& round = {}) {
  with_scalar(row.dtype, [&]<class Scalar>(Scalar) {
    for (int c = 0; c < values.size(); ++c) {
      const auto value = static_cast<float>(values[c]);
      static_cast<Scalar*>(row.data)[c] =
          static_cast<Scalar>(round && row.dtype != DType::fp32 ? (*round)(value, c) : value);
    }
  });
}

}  // namespace embsim::plain
