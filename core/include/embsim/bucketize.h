#pragma once

#include <cstdint>
#include <span>

#include "embsim/fields.h"
#include "embsim/forward.h"

namespace embsim {

/// How one feature's ids are spread over ranks, in blocks of consecutive ids. Ids count as
/// unsigned. An id beyond all the blocks goes to block `id % total_num_blocks`, and its local id is
/// `id / total_num_blocks`.
struct Blocks {
  std::int64_t size = 0;  ///< The ids in each block. With 0, every id lies beyond the blocks.
  /// The number of blocks, or 0 for one block a rank. Each rank has consecutive blocks, and the
  /// first ranks have one more if the blocks do not divide evenly.
  int total_num_blocks = 0;
  bool keep_orig_idx = false;  ///< Leaves ids as they are, and does not make them local.
  bool keep_pruned = false;    ///< Leaves `kPruned` as it is; FBGEMM makes it a huge row.

  bool operator==(const Blocks&) const = default;
};
Fields fields_of(Blocks& blocks);

/// The arrays that `block_bucketize` writes. Bags are ordered by rank and then as in the batch, and
/// the ids within a bag keep their order.
struct Bucketized {
  View<std::int64_t> offsets;              ///< `world_size` times the batch's bags, plus one.
  RawIdView indices;                       ///< The batch's ids, each in a bag of its rank.
  View<std::int64_t> unbucketize_permute;  ///< For each id of the batch, where it went.
  View<float> per_sample_weights{};        ///< Empty unless the batch has weights.
};

/// Splits each bag among the ranks that own its ids, for row-wise sharding. This is FBGEMM's
/// `block_bucketize_sparse_features`, and `blocks` has an entry for each feature.
void block_bucketize(Stream& stream, std::span<const Blocks> blocks, int world_size,
                     const JaggedView& batch, const Bucketized& out);

/// Undoes `block_bucketize` for the rows that the ranks looked up, laid end to end. It restores the
/// batch's order, and then pools as `tbe_forward` does. `batch` has `unbucketize_permute` for its
/// indices.
void unbucketize(Stream& stream, const TableView& rows, const JaggedView& batch, Pooling pooling,
                 AnyView output);

}  // namespace embsim
