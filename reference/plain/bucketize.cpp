#include <algorithm>
#include <vector>

#include "reference/plain/integers.h"
#include "reference/plain/operators.h"

namespace embsim::plain {
namespace {

struct Destination {
  int rank;
  RawId id;
};

Destination route(RawId raw, const Blocks& blocks, int ranks) {
  const std::uint64_t id = raw;
  const std::uint64_t size = blocks.size;
  const std::uint64_t count = blocks.total_num_blocks == 0 ? ranks : blocks.total_num_blocks;
  const bool within = size > 0 && id / size < count;
  const std::uint64_t block = within ? id / size : id % count;

  int rank = 0;
  std::uint64_t first_block = 0;
  const auto blocks_of = [&](std::uint64_t r) {
    return count / ranks + (r < count % ranks ? 1 : 0);
  };
  while (block >= first_block + blocks_of(rank)) first_block += blocks_of(rank++);
  if (blocks.keep_orig_idx || (blocks.keep_pruned && raw == kPruned)) return {rank, raw};
  return {rank, static_cast<RawId>(within ? id - first_block * size : id / count)};
}

}  // namespace

void block_bucketize(Stream& /*stream*/, std::span<const Blocks> blocks, int world_size,
                     const JaggedView& batch, const Bucketized& out) {
  const Integers indices{batch.indices};
  const Integers offsets{batch.offsets};
  std::int64_t written = 0;
  std::int64_t bags = 0;
  for (int rank = 0; rank < world_size; ++rank) {
    for (int f = 0; f < batch.shape.features(); ++f) {
      for (auto bag = batch.shape.first_bag(f); bag < batch.shape.first_bag(f + 1); ++bag) {
        out.offsets[bags++] = written;
        for (std::int64_t i = offsets[bag]; i < offsets[bag + 1]; ++i) {
          const Destination to = route(indices[i], blocks[f], world_size);
          if (to.rank != rank) continue;
          out.indices[written] = to.id;
          if (!out.per_sample_weights.empty())
            out.per_sample_weights[written] = batch.per_sample_weights[i];
          out.unbucketize_permute[i] = written++;
        }
      }
    }
  }
  out.offsets[bags] = written;
}

}  // namespace embsim::plain
