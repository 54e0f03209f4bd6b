#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/portable/buckets.h"
#include "runtime/tables/raw_batch.h"

namespace embsim {

/// Which of a table's row-wise shards holds each id. A shard owns a run of whole buckets.
struct Routing {
  /// TorchRec's rule for a dense table: a block of ceil(rows / shards) rows for each shard.
  static Routing by_blocks(std::int64_t rows, int shards) {
    return {Buckets::over(rows, shards), shards};
  }

  int shard_of(std::int64_t id) const {
    if (block_ends.empty()) return shard_of_bucket(buckets.of(id));
    return static_cast<int>(std::upper_bound(block_ends.begin(), block_ends.end() - 1, id) -
                            block_ends.begin());
  }
  int shard_of_bucket(int bucket) const {
    return buckets.count == shards ? bucket : EvenSplit{buckets.count, shards}.part_of(bucket);
  }
  bool drops(std::int64_t id) const { return (drops_pruned && id == kPruned) || id == padding; }

  Buckets buckets{0, 1};
  int shards = 1;
  bool drops_pruned = false;              ///< Whether `kPruned` goes to no shard.
  std::optional<std::int64_t> padding{};  ///< A padding id, which goes to no shard.
  /// Where each shard's rows end, if the blocks are uneven. These then replace `buckets`.
  std::vector<Row> block_ends{};
};

/// A routed batch in a backend's memory.
struct RoutedIds {
  explicit RoutedIds(const Backend& backend)
      : ids(backend), places(backend), run_starts(backend), piece_starts(backend) {}

  Buffer<std::int64_t> ids;
  Buffer<std::int64_t> places;  ///< For each position in the batch, where that id is in `ids`.
  Buffer<std::int64_t> run_starts, piece_starts;  ///< Scratch for `block_bucketize`.
};

/// Sorts a batch's ids by the shards that hold them, for the simulator, training and inference
/// alike. Ids keep their values, and within a shard their order.
class Router {
 public:
  /// Where one run's ids for one shard lie among the routed ids.
  struct Piece {
    template <class T>
    View<T> of(View<T> routed, int width = 1) const {
      return routed.subview(first * width, count * width);
    }

    std::int64_t first = 0;
    std::int64_t count = 0;
  };

  explicit Router(std::vector<Routing> by_table) : routings_(std::move(by_table)) {}

  /// Routes some runs of a batch on the host, such as one for each feature.
  void route(View<const std::int64_t> ids, std::span<const IdRun> runs);
  View<const std::int64_t> ids() const { return ids_; }
  /// Where each of the routed ids was in the batch.
  View<const std::int32_t> positions() const { return positions_; }

  /// Routes a whole batch in either memory into `routed`. All tables must have the same number of
  /// even shards, and drop no id. Ids that lie on a device stay there, and go through
  /// `block_bucketize`.
  void route(Stream& stream, View<const std::int64_t> ids, std::span<const IdRun> runs,
             RoutedIds& routed);

  /// A run's piece for each shard, after either `route`.
  const std::vector<Piece>& pieces(std::size_t run) const { return pieces_[run]; }

 private:
  std::vector<Routing> routings_;
  std::vector<std::vector<Piece>> pieces_;
  std::vector<std::int64_t> ids_;
  std::vector<std::int32_t> positions_;
  std::vector<std::int64_t> places_;       ///< The inverse of `positions_`.
  std::vector<std::int32_t> shard_of_id_;  ///< The shard of each id of one run, or -1.
};

}  // namespace embsim
