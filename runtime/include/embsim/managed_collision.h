#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "embsim/collision.h"
#include "embsim/embedding.h"
#include "embsim/fields.h"

namespace embsim {

struct ManagedCollisionOptions {
  /// Each table's module is `mch` or `hash`, and its rows are its slots.
  EmbeddingOptions embedding;
  std::vector<CollisionOptions> collision{};  ///< One for each table, or for all, or none.
  /// For hash ZCH: the time of the batch that is being remapped. By default, its number from 1.
  std::function<std::int64_t()> clock{};
};
Fields fields_of(ManagedCollisionOptions& options);

/// Tables of a fixed height, whose rows raw ids compete for. Indices are any 64 bits.
///
/// A batch is remapped in `prefetch`, and the maps keep what they learn even if it is released. A
/// slot with a new owner gets a fresh row and no optimizer state at the start of that batch's
/// `forward`, and no earlier batch updates it after that. The row depends on the seed, the table
/// and the id alone. In evaluation, an id without a slot reads its fallback row.
class ManagedCollisionEmbedding final : public LocalEmbedding {
 public:
  ManagedCollisionEmbedding(Stream& stream, ManagedCollisionOptions options);

  /// The rows of the last `forward`'s ids, in the backend's memory. They count from the part's
  /// first.
  View<const Row> remapped() const;
  /// The id in each of the part's rows. An empty one has 2^63 - 1 in MCH, and -1 in hash ZCH.
  std::vector<RawId> ids(Stream& stream, int index) const;
  /// The lookups so far that MCH did not count, because their bucket's history was full.
  std::int64_t uncounted(int index) const;
  /// Flushes first. Between steps, with no batch prefetched.
  StoredTable table(Stream& stream, int index);
};

}  // namespace embsim
