#pragma once

#include <Eigen/Core>
#include <optional>

#include <algorithm>
#include <cmath>
#include "core/ops/operator_table.h"
#include "reference/plain/hashes.h"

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

inline StoredRow row_in(const CacheLines& lines, CacheLine line) {
  return elements_from({lines.data, 0, lines.dtype}, std::int64_t{line} * lines.stride);
}

/// The row of the lookup at `position`: in its line if it has one, and else in its table.
inline StoredRow find_row(const TableView& table, Row row, const CachedRows& cache,
                          std::int64_t position) {
  const CacheLine line = cache.locations == nullptr ? kNotCached : cache.locations[position];
  return line == kNotCached ? elements_from(table.weights, row * table.dim)
                            : row_in(cache.lines, line);
}

inline Eigen::ArrayXd read_row(StoredRow row, int width) {
  Eigen::ArrayXd values;
  with_scalar(row.dtype, [&]<class Scalar>(Scalar) {
    values = Eigen::ArrayX<Scalar>::Map(static_cast<const Scalar*>(row.data), width)
                 .template cast<double>();
  });
  return values;
}

/// Takes a value to one of its two neighbours in a 16-bit type, the nearer with the greater chance.
/// The draw depends on the step, the table, the row and the column.
struct StochasticRounding {
  float operator()(float value, DType stored, int column) const {
    if (!std::isfinite(value)) return value;
    const bool half = stored == DType::fp16;
    const int exponent = std::max(std::ilogb(value), half ? -14 : -126) - (half ? 10 : 7);
    double whole = 0;
    const double fraction = std::modf(std::ldexp(std::abs(double{value}), -exponent), &whole);

    // MurmurHash3's 32-bit finaliser, with the key's upper half mixed in on the way.
    const std::uint64_t key = murmur_finaliser(murmur_finaliser(step_key + table) + row);
    std::uint32_t hash = static_cast<std::uint32_t>(key) + column * 0x9e3779b9U;
    hash = (hash ^ hash >> 16) * 0x85ebca6bU;
    hash = (hash ^ hash >> 13 ^ static_cast<std::uint32_t>(key >> 32)) * 0xc2b2ae35U;
    const bool up = std::ldexp((hash ^ hash >> 16) >> 8, -24) < fraction;
    return std::copysign(static_cast<float>(std::ldexp(up ? whole + 1 : whole, exponent)), value);
  }

  std::uint64_t step_key;
  int table;
  Row row;
};

/// Rounds to fp32, and then to the row's type: to nearest, unless `round` is given.
inline void write_row(StoredRow row, const Eigen::ArrayXd& values,
                      const std::optional<StochasticRounding>& round = {}) {
  with_scalar(row.dtype, [&]<class Scalar>(Scalar) {
    for (int c = 0; c < values.size(); ++c) {
      const auto value = static_cast<float>(values[c]);
      static_cast<Scalar*>(row.data)[c] = static_cast<Scalar>(
          round && row.dtype != DType::fp32 ? (*round)(value, row.dtype, c) : value);
    }
  });
}

}  // namespace embsim::plain
