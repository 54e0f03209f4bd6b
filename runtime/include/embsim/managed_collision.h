#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "embsim/collision.h"
#include "embsim/embedding.h"
#include "embsim/fields.h"

namespace embsim {

struct ManagedCollisionOptions {
  /// The tables below the maps. Each has the module `mch` or `hash`, and its rows are its map's
  /// slots.
  EmbeddingOptions embedding;
  /// The options of each table's map. One entry serves all tables, and none gives the defaults.
  std::vector<CollisionOptions> collision{};
  /// Gives hash ZCH the time of the batch that is being remapped. The default is the batch's
  /// number, from 1.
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

  /// The rows that the last `forward`'s ids were given, counted from the part's first row. The view
  /// is of the backend's memory.
  ConstRowIdView remapped() const;
  /// The id in each of the part's rows. An empty row has 2^63 - 1 in MCH, and -1 in hash ZCH.
  std::vector<RawId> ids(Stream& stream, int index) const;
  /// The lookups so far that MCH did not count, because their bucket's history was full. On a
  /// GPU, this waits until the last batch has been remapped.
  std::int64_t uncounted(int index) const;
  /// Flushes the cache, and gives a table's arrays. Like `save`, this needs every batch to have
  /// ended.
  StoredTable table(Stream& stream, int index);
};

}  // namespace embsim
