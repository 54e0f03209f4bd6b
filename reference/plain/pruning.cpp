#include <map>

#include "core/ops/preconditions.h"
#include "reference/plain/integers.h"
#include "reference/plain/operators.h"

namespace embsim::plain {

// A hash table is read as the pairs that it holds, wherever they lie.
void pruned_lookup(Stream& /*stream*/, std::span<const PruningMap> maps, const JaggedView& batch,
                   RowIdView out) {
  const Integers indices{batch.indices};
  const Integers offsets{batch.offsets};
  for (int f = 0; f < batch.shape.features(); ++f) {
    const Integers entries{maps[f].entries};
    std::map<Row, Row> new_rows{{kPruned, kPruned}};
    for (std::int64_t at = 0; at < entries.size(); at += maps[f].hashed ? 2 : 1) {
      new_rows.insert(maps[f].hashed ? std::pair(entries[at], entries[at + 1])
                                     : std::pair(at, entries[at]));
    }
    const std::int64_t end = offsets[batch.shape.first_bag(f + 1)];
    for (auto i = offsets[batch.shape.first_bag(f)]; i < end; ++i) {
      if (entries.size() == 0) {
        out[i] = indices[i];
      } else if (new_rows.contains(indices[i])) {
        out[i] = new_rows[indices[i]];
      } else if (maps[f].hashed) {
        out[i] = kPruned;
      } else {
        throw index_outside_table(i, indices[i], f, entries.size());
      }
    }
  }
}

}  // namespace embsim::plain
