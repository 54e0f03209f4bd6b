#pragma once

#include <cstddef>
#include <cstdint>

#include "core/portable/element_math.h"
#include "core/portable/stochastic_rounding.h"
#include "core/portable/table_key.h"
#include "embsim/backward.h"
#include "embsim/forward.h"

// Forward and backward through a cache: a lookup whose row is in a line uses that line, and any
// other uses its table.

namespace embsim {

/// Where one row is now.
struct StoredRow {
  void* data;
  DType dtype;
};

/// Row `row` of an array whose rows start `stride` elements apart.
EMBSIM_HOST_DEVICE inline StoredRow row_of(const void* array, DType dtype, std::int64_t row,
                                           int stride) {
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(array));
  return {bytes + row * stride * size_of(dtype), dtype};
}

/// FBGEMM's `lxu_cache_weights`. Lines are fp32, of their tables' type, or fp16 over fp32 tables.
struct CacheLines {
  /// Lines start a multiple of this many elements apart, so that they suit the widest loads.
  static constexpr int kAlignment = 8;

  EMBSIM_HOST_DEVICE StoredRow operator[](CacheLine line) const {
    return row_of(data, dtype, line, stride);
  }

  void* data = nullptr;
  DType dtype = DType::fp32;
  int stride = 0;
};

/// The cache as one batch sees it. By default there is none.
struct CachedRows {
  EMBSIM_HOST_DEVICE bool exists() const { return locations != nullptr; }
  EMBSIM_HOST_DEVICE CacheLine line_of(std::int64_t position) const {
    return exists() ? locations[position] : kNotCached;
  }

  /// Where a row is: in `line` if the row is cached, and else in `table`, which is any struct with
  /// `weights`, `dtype` and `dim`.
  template <class Table>
  EMBSIM_HOST_DEVICE StoredRow find(CacheLine line, const Table& table, Row row) const {
    return line == kNotCached ? row_of(table.weights, table.dtype, row, table.dim) : lines[line];
  }

  /// The seed of a row's stochastic rounding, which depends neither on the row's slot nor on its
  /// shard. `step_key` is that of the optimizer's seed at `step`.
  EMBSIM_HOST_DEVICE std::uint64_t rounding_key(std::uint64_t step_key, std::int64_t step,
                                                int table, Row row) const {
    const TableKey name =
        tags != nullptr ? tags[row]
                        : TableKey{first_rows == nullptr ? row : first_rows[table] + row, table, 1};
    if (table_seeds == nullptr) return portable::row_key_of(step_key, name.table, name.key);
    return portable::row_key_of(portable::step_key_of(table_seeds[name.table], step), 0, name.key);
  }

  CacheLines lines{};
  const CacheLine* locations = nullptr;  ///< One for each index, as the directory has them now.
  const TableKey* tags = nullptr;        ///< By row, if the one table is the slots of keyed rows.
  const Row* first_rows = nullptr;       ///< By table, if they are parts of taller ones.
  /// By table, if each rounds as the only table of a module with that seed would.
  const std::uint64_t* table_seeds = nullptr;
};

/// Runs the public `tbe_forward`, but reads cached rows from their lines.
void tbe_forward(Stream& stream, const ForwardArgs& args, const CachedRows& cache, AnyView output);
/// Runs the public `tbe_backward`, but updates cached rows in their lines.
void tbe_backward(Stream& stream, const BackwardArgs& args, const CachedRows& cache);

}  // namespace embsim
