#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "embsim/forward.h"

namespace embsim {

/// Quantises rows of floats into the bytes that FBGEMM would write, which `tbe_forward` can look
/// up. Each row takes `format.row_bytes(dim)` bytes, with zeros for padding. A row is an error if
/// it holds NaN or an infinity, or if its format would give it one; GPU backends throw that error
/// from the next `synchronize`.
void quantize_rows(Stream& stream, const TableView& rows, const RowFormat& format,
                   View<std::uint8_t> out);

/// What became of each row of a pruned table: its new number, or `kPruned`. The entries are int32
/// or int64. A map without entries leaves every index as it is.
struct PruningMap {
  /// The new number of each row; or if `hashed`, the pairs of FBGEMM's hash table.
  ConstAnyView entries{};
  bool hashed = false;
};

/// Builds FBGEMM's hash table on the host from the new number of each row. The table is at most
/// half full.
std::vector<std::int64_t> make_pruning_hash_table(ConstRowIdView new_rows);

/// Renumbers a batch's indices for pruned tables, with a map for each feature. This is FBGEMM's
/// `pruned_array_lookup` and `pruned_hashmap_lookup`. An index that a hash table lacks becomes
/// `kPruned`, and an index beyond an array is an error.
void pruned_lookup(Stream& stream, std::span<const PruningMap> maps, const JaggedView& batch,
                   RowIdView out);

}  // namespace embsim
