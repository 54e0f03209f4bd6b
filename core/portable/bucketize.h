#pragma once

#include "core/portable/buckets.h"
#include "embsim/bucketize.h"

namespace embsim::portable {

/// How one feature's ids are sent to ranks, and renumbered there.
struct Route {
  static Route of(const Blocks& blocks, int world_size) {
    const int count = blocks.total_num_blocks == 0 ? world_size : blocks.total_num_blocks;
    return {{blocks.size, count}, {count, world_size}, blocks.keep_orig_idx, blocks.keep_pruned};
  }

  EMBSIM_HOST_DEVICE int rank_of(RawId id) const { return ranks.part_of(buckets.of(id)); }
  EMBSIM_HOST_DEVICE RawId local_id(RawId id, std::int64_t rank) const {
    if (keeps_all || (keeps_pruned && id == kPruned)) return id;
    const auto bits = static_cast<std::uint64_t>(id);
    return static_cast<RawId>(
        buckets.covers(id) ? bits - static_cast<std::uint64_t>(ranks.first(rank)) * buckets.size
                           : bits / buckets.count);
  }
  bool operator==(const Route&) const = default;

  Buckets buckets;
  EvenSplit ranks;
  bool keeps_all;
  bool keeps_pruned;
};

}  // namespace embsim::portable
