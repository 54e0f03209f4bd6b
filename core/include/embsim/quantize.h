#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "embsim/forward.h"

namespace embsim {

/// Writes the bytes that FBGEMM would, `format.row_bytes(dim)` for each row of floats, with zeros
/// for padding. `tbe_forward` looks them up. A row is an error if it holds NaN or an infinity, or
/// if its format would turn it into one; GPU backends throw that from the next `synchronize`.
void quantize_rows(Stream& stream, const TableView& rows, const RowFormat& format,
                   View<std::uint8_t> out);

/// What became of each row of a pruned table: its new number, or `kPruned`. The entries are int32
/// or int64. With none, every index stays as it is.
struct PruningMap {
  /// By row; or if `hashed`, the pairs of FBGEMM's hash table.
  ConstAnyView entries{};
  bool hashed = false;
};

/// FBGEMM's hash table for such an array, on the host, at a load of a half.
std::vector<std::int64_t> make_pruning_hash_table(View<const Row> new_rows);

/// FBGEMM's `pruned_array_lookup` and `pruned_hashmap_lookup`, with a map for each feature. An
/// index that a hash table lacks becomes `kPruned`; one beyond an array is an error.
void pruned_lookup(Stream& stream, std::span<const PruningMap> maps, const JaggedView& batch,
                   View<Row> out);

}  // namespace embsim
