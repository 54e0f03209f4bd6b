#pragma once

#include <cstdint>
#include <span>

#include "embsim/fields.h"
#include "embsim/forward.h"

namespace embsim {

/// How one feature's ids are spread over ranks. Ids count as unsigned. One that lies beyond all the
/// blocks goes to block `id % total_num_blocks`, and its local id is `id / total_num_blocks`.
struct Blocks {
  std::int64_t size = 0;  ///< The ids in each. With 0, every id lies beyond them.
  /// Ranks have consecutive blocks, the first ranks one more if they do not divide. 0 is one a
  /// rank.
  int total_num_blocks = 0;
  bool keep_orig_idx = false;  ///< Ids stay as they are, and are not made local.
  bool keep_pruned = false;    ///< So does `kPruned`, which FBGEMM would turn into a huge row.

  bool operator==(const Blocks&) const = default;
};
Fields fields_of(Blocks& blocks);

/// Where `block_bucketize` writes. Bags go by rank, and then as in the batch; so do a bag's ids.
struct Bucketized {
  View<std::int64_t> offsets;  ///< For `world_size` times the batch's bags, and one more.
  View<RawId> indices;
  View<std::int64_t> unbucketize_permute;  ///< By position in the batch: where that id went.
  View<float> per_sample_weights{};        ///< If the batch has them.
};

/// FBGEMM's `block_bucketize_sparse_features`, with `blocks` for each feature.
void block_bucketize(Stream& stream, std::span<const Blocks> blocks, int world_size,
                     const JaggedView& batch, const Bucketized& out);

/// The inverse, for the rows that the ranks looked up, laid end to end: it restores the batch's
/// order, and then pools as `tbe_forward` does. `batch` has `unbucketize_permute` for its indices.
void unbucketize(Stream& stream, const TableView& rows, const JaggedView& batch, Pooling pooling,
                 AnyView output);

}  // namespace embsim
