#pragma once

#include "core/portable/buckets.h"
#include "core/portable/features.h"
#include "embsim/bucketize.h"

// A stable sort by rank leaves each rank's ids in the order of their bags.

namespace embsim::portable {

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

struct FindRanks {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t i) const {
    ranks[i] = routes.at(i).rank_of(ids[i]);
    positions[i] = static_cast<std::int32_t>(i);
  }

  ByFeature<Route> routes;
  IntArray ids;
  std::int64_t* ranks;
  std::int32_t* positions;
};

struct SortedByRank {
  const std::int64_t* ranks;
  const std::int32_t* positions;
  std::int64_t size;
};

struct PlaceIds {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t to) const {
    const std::int64_t from = sorted.positions[to];
    ids_out[to] = routes.at(from).local_id(ids[from], sorted.ranks[to]);
    permute[from] = to;
    if (weights_out != nullptr) weights_out[to] = weights[from];
  }

  ByFeature<Route> routes;
  SortedByRank sorted;
  IntArray ids;
  const float* weights;
  RawId* ids_out;
  float* weights_out;
  std::int64_t* permute;
};

/// A rank's bag starts after the ids of earlier ranks, and its own from earlier bags.
struct FindBags {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t at) const {
    const std::int64_t rank = at / (offsets.size() - 1);
    const std::int64_t start = offsets[at % (offsets.size() - 1)];
    out[at] = last_started<std::int64_t>(0, sorted.size, [&](std::int64_t count) {
      const std::int64_t its_rank = sorted.ranks[count - 1];
      return its_rank < rank || (its_rank == rank && sorted.positions[count - 1] < start);
    });
  }

  SortedByRank sorted;
  IntArray offsets;
  std::int64_t* out;
};

template <class Launcher>
void block_bucketize(Stream& stream, std::span<const Blocks> blocks, int world_size,
                     const JaggedView& batch, const Bucketized& out) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& sort = launcher.template workspace<PairSort<Route>>();
  const ByFeature<Route> routes(launcher, batch, [&](int f) {
    const int count = blocks[f].total_num_blocks == 0 ? world_size : blocks[f].total_num_blocks;
    return Route{{blocks[f].size, count},
                 {count, world_size},
                 blocks[f].keep_orig_idx,
                 blocks[f].keep_pruned};
  });
  const IntArray ids(batch.indices);
  const std::int64_t n = ids.size();
  sort.resize(n);
  launcher.for_each(n, FindRanks{routes, ids, sort.keys.data(), sort.values.data()});
  sort.run(launcher, bits_for(world_size - 1));

  const SortedByRank sorted{sort.sorted_keys.data(), sort.sorted_values.data(), n};
  launcher.for_each(
      n, PlaceIds{routes, sorted, ids, batch.per_sample_weights.data(), out.indices.data(),
                  out.per_sample_weights.empty() ? nullptr : out.per_sample_weights.data(),
                  out.unbucketize_permute.data()});
  launcher.for_each(out.offsets.size(),
                    FindBags{sorted, IntArray(batch.offsets), out.offsets.data()});
}

}  // namespace embsim::portable
