#include "runtime/sharding/router.h"

#include "embsim/bucketize.h"

namespace embsim {

// A counting sort of each run, which keeps its own range of the routed ids.
void Router::route(View<const std::int64_t> ids, std::span<const IdRun> runs) {
  ids_.resize(ids.size());
  positions_.resize(ids.size());
  pieces_.resize(runs.size());
  for (auto of_run = pieces_.begin(); const auto [table, first, count] : runs) {
    const Routing& routing = routings_[table];
    std::vector<Piece>& pieces = *of_run++;
    pieces.assign(routing.shards, {});
    shard_of_id_.resize(count);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t id = ids[first + i];
      const int shard = shard_of_id_[i] = routing.drops(id) ? -1 : routing.shard_of(id);
      if (shard >= 0) ++pieces[shard].count;
    }
    for (std::int64_t next = first; Piece & piece : pieces) {
      piece.first = next;
      next += std::exchange(piece.count, 0);
    }
    for (std::int64_t i = 0; i < count; ++i) {
      if (shard_of_id_[i] < 0) continue;
      Piece& piece = pieces[shard_of_id_[i]];
      const std::int64_t place = piece.first + piece.count++;
      ids_[place] = ids[first + i];
      positions_[place] = static_cast<std::int32_t>(first + i);
    }
  }
}

void Router::route(Stream& stream, View<const std::int64_t> ids, std::span<const IdRun> runs,
                   RoutedIds& routed) {
  if (ids.memory() == Memory::host) {
    route(ids, runs);
    places_.resize(ids.size());
    for (std::int64_t place = 0; place < ids.size(); ++place) places_[positions_[place]] = place;
    routed.ids.assign(stream, ids_);
    routed.places.assign(stream, places_);
    return;
  }
  // Shards need not know of bags, so each run goes as one.
  std::vector<Blocks> blocks;
  std::vector<std::int64_t> starts{0};
  for (const auto [table, first, count] : runs) {
    const Buckets& buckets = routings_[table].buckets;
    blocks.push_back({buckets.size, buckets.count, /*keep_orig_idx=*/true});
    starts.push_back(first + count);
  }
  const int shards = routings_.front().shards;
  block_bucketize(stream, blocks, shards,
                  {BatchShape::fixed(static_cast<int>(runs.size()), 1), ids,
                   routed.run_starts.assign(stream, starts)},
                  {routed.piece_starts.resize(shards * std::ssize(runs) + 1),
                   routed.ids.resize(ids.size()), routed.places.resize(ids.size())});
  starts = routed.piece_starts.to_host(stream);
  pieces_.assign(runs.size(), {});
  for (std::size_t p = 0; p + 1 < starts.size(); ++p)
    pieces_[p % runs.size()].push_back({starts[p], starts[p + 1] - starts[p]});
}

}  // namespace embsim
