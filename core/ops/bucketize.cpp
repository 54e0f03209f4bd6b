#include "embsim/bucketize.h"

#include <vector>

#include "core/base/text.h"
#include "core/ops/operator_table.h"
#include "core/ops/padding.h"
#include "core/ops/preconditions.h"
#include "core/portable/buckets.h"

namespace embsim {

void block_bucketize(Stream& stream, std::span<const Blocks> blocks, int world_size,
                     const JaggedView& batch, const Bucketized& out) {
  refuse_captured_padding(stream, batch);
  if (batch.is_padded()) {
    // Padding goes to no rank. The outputs may have room for it, which then stays as it is.
    const auto trim = [&](auto ids) {
      return ids.size() == batch.indices.size() ? ids.subview(0, batch.length()) : ids;
    };
    Bucketized trimmed = out;
    trimmed.indices = trim(out.indices);
    trimmed.unbucketize_permute = trim(out.unbucketize_permute);
    trimmed.per_sample_weights = trim(out.per_sample_weights);
    return block_bucketize(stream, blocks, world_size, batch.trimmed(), trimmed);
  }
  const auto run = implementation(stream, &OperatorTable::block_bucketize, "block_bucketize");
  require_count(world_size, Buckets::kMost, "world_size");
  require_size(std::ssize(blocks), batch.shape.features(), "blocks");
  for (std::size_t f = 0; f < blocks.size(); ++f) {
    if (blocks[f].size >= 0 && blocks[f].total_num_blocks >= 0) continue;
    throw Error(fmt::format("blocks[{}]", f), "has a negative size or number", "give 0 or more");
  }
  const std::int64_t n = batch.indices.size();
  require_countable(n);
  require_batch(stream, batch, {n});
  require_view(stream, out.offsets, world_size * batch.shape.bags() + 1, "out.offsets");
  require_view(stream, out.indices, n, "out.indices");
  require_view(stream, out.unbucketize_permute, n, "out.unbucketize_permute");
  require_view(stream, out.per_sample_weights, batch.per_sample_weights.size(),
               "out.per_sample_weights");
  if (n == 0) return stream.fill(out.offsets, 0);
  run(stream, blocks, world_size, batch, out);
}

void unbucketize(Stream& stream, const TableView& rows, const JaggedView& batch, Pooling pooling,
                 AnyView output) {
  const std::vector<int> all_read_these(batch.shape.features());
  tbe_forward(stream, {{&rows, 1}, all_read_these, batch, pooling}, output);
}

}  // namespace embsim
