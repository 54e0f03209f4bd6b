#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "embsim/backend.h"
#include "embsim/batch.h"
#include "embsim/table.h"

namespace embsim {

/// The rows of all cached tables, laid end to end so that one cache can serve them all. A row's
/// position in this space is its `LinearId`.
class CacheSpace {
 public:
  /// Builds the space from FBGEMM's array, which has each feature's first linear id, or -1 if the
  /// feature is uncached, and then the total.
  explicit CacheSpace(std::vector<std::int64_t> cache_hash_size_cumsum);
  /// Builds the space from the tables whose placement is `cached`.
  CacheSpace(std::span<const TableSpec> tables, std::span<const int> feature_table_map);

  int features() const { return static_cast<int>(rows_.size()); }
  /// The number of cached rows, which also stands for "no row".
  LinearId sentinel() const { return cumsum_.back(); }
  bool is_cached(int feature) const { return cumsum_[feature] >= 0; }
  /// The linear id of row 0 of a feature's table, or -1 if the table is uncached.
  LinearId first_id(int feature) const { return cumsum_[feature]; }
  /// The height of a cached feature's table: the distance to the next table's first id.
  std::int64_t rows(int feature) const { return rows_[feature]; }

 private:
  std::vector<std::int64_t> cumsum_;
  std::vector<std::int64_t> rows_;
};

/// Maps each index to its row in the one space that all cached tables share. Indices of uncached
/// tables and negative indices map to `space.sentinel()`; one beyond its table is an error.
///
/// With `indices_base_offset`, `batch.indices` is the slice of a batch's indices that starts at
/// that position, while `batch.offsets` still describes the whole batch.
void linearize_cache_indices(Stream& stream, const CacheSpace& space, const JaggedView& batch,
                             LinearIdView out, std::int64_t indices_base_offset = 0);

/// Maps rows to linear ids as `linearize_cache_indices` does, but each row comes with the number of
/// its feature. All three arrays are int32 or int64, and `out` must be wide enough for the
/// sentinel.
void linearize_cache_indices_from_row_idx(Stream& stream, const CacheSpace& space,
                                          ConstAnyView update_table_indices,
                                          ConstAnyView update_row_indices, AnyView out);

}  // namespace embsim
