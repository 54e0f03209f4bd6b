#pragma once

#include "core/portable/buckets.h"
#include "core/portable/features.h"
#include "embsim/bucketize.h"

// A stable sort by rank leaves each rank's ids in the order of their bags.

namespace embsim::portable {

/// How one feature's ids are sent to ranks, and renumbered there.
struct Route {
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

template <class Launcher>
void block_bucketize(Stream& stream, std::span<const Blocks> blocks, int world_size,
                     const JaggedView& batch, const Bucketized& out) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& sort = launcher.template workspace<PairSort<>>();
  require_rising(launcher, batch);
  const ByFeature<Route> routes(launcher, batch, [&](int f) {
    const Blocks& own = blocks[f];
    const int count = own.total_num_blocks == 0 ? world_size : own.total_num_blocks;
    return Route{{own.size, count}, {count, world_size}, own.keep_orig_idx, own.keep_pruned};
  });
  const Bags input(batch);
  const std::int64_t n = input.indices.size();
  const std::int64_t bags = batch.shape.bags();

  const Keyed<> ranks = sort.unsorted(n);
  launcher.for_each(n, [=] EMBSIM_DEVICE(std::int64_t i) {
    ranks.set(i, routes.at(i).rank_of(input.indices[i]));
  });
  const Keyed<> by_rank = sort.sorted(launcher, bits_for(world_size - 1));

  launcher.for_each(n, [=] EMBSIM_DEVICE(std::int64_t to) {
    const std::int64_t from = by_rank.positions[to];
    out.indices[to] = routes.at(from).local_id(input.indices[from], by_rank.keys[to]);
    out.unbucketize_permute[from] = to;
    if (input.weights != nullptr) out.per_sample_weights[to] = input.weights[from];
  });

  // A rank's bag starts after the ids of earlier ranks, and that rank's own from earlier bags.
  launcher.for_each(out.offsets.size(), [=] EMBSIM_DEVICE(std::int64_t at) {
    const std::int64_t rank = at / bags;
    const std::int64_t start = input.offsets[at % bags];
    out.offsets[at] = last_started<std::int64_t>(0, n, [&](std::int64_t count) {
      const std::int64_t its_rank = by_rank.keys[count - 1];
      return its_rank < rank || (its_rank == rank && by_rank.positions[count - 1] < start);
    });
  });
}

}  // namespace embsim::portable
