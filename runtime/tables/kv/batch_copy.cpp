#include "runtime/tables/kv/batch_copy.h"

#include "core/ops/preconditions.h"
#include "runtime/tables/raw_batch.h"

namespace embsim {

void BatchCopy::assign(Stream& stream, const JaggedView& batch) {
  const std::int64_t count = batch.indices.size();
  require_integers(batch.indices, "indices");
  require_integers(batch.offsets, "offsets");
  if (batch.indices.memory() != Memory::host) require_view(stream, batch.indices, "indices");
  require_countable(count);
  require_size(batch.offsets.size(), batch.shape.bags() + 1, "offsets");
  if (!batch.per_sample_weights.empty())
    require_size(batch.per_sample_weights.size(), count, "per_sample_weights");
  if (batch.offsets.memory() == Memory::host) {
    require_offsets(batch.offsets, {count});
  } else {
    require_view(stream, batch.offsets, "offsets");
  }
  view_ = {batch.shape, copy_into(stream, batch.indices, indices_),
           copy_into(stream, batch.offsets, offsets_),
           weights_.assign(stream, batch.per_sample_weights)};
}

}  // namespace embsim
