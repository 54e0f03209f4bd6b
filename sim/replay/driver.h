#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "core/base/ratio.h"
#include "sim/policies/history.h"
#include "sim/policies/next_uses.h"
#include "sim/replay/linearizer.h"

// The one loop that replays a trace's batches. Caches, miss curves, costs and zero-collision
// schemes are its observers.

namespace embsim {

/// The lookups of those shards of a TBE that have one placement, such as all that one cache serves.
struct CacheInput {
  /// The lookups of a batch that has been linearized and not yet passed.
  const Lookups& lookups(std::int64_t batch) const { return window[batch % window.size()]; }
  bool is_cached() const { return placement == Placement::cached; }
  /// About how many distinct ids the input meets, if each table has so many.
  double distinct_ids(const ShardingPlan& plan, const std::vector<double>& by_table) const;

  Tbe tbe;
  Placement placement;
  Linearizer linearizer;
  std::int64_t most_dense_lines = 0;  ///< The cache's share of the memory that is spent on speed.
  std::vector<Lookups> window{};      ///< The lookups of the batches in flight, around a ring.
  History history{};
  NextUses future{};
};

/// Makes an input for each of the TBEs, and each of the placements that its shards have. The caller
/// will index about `arrays_by_ordinal` arrays by the lookups' ordinals.
std::deque<CacheInput> cache_inputs(const TraceReader& trace, const ShardingPlan& plan,
                                    const std::vector<Tbe>& tbes,
                                    const std::vector<Placement>& placements,
                                    std::int64_t arrays_by_ordinal);

/// The calls that the driver makes for each batch, in this order. Only `observe` is needed.
struct Observer {
  /// `begin_batch` gets the batch as it was read, while nothing else runs.
  std::function<void(const BucketizedBatch& batch)> begin_batch{};
  /// How many tasks the observer's work has. All observers' tasks run side by side.
  std::int64_t tasks = 1;
  /// `look_ahead` is told of each batch `ReplayPass::ahead` batches before `observe` is.
  std::function<void(std::int64_t task, std::int64_t batch)> look_ahead{};
  std::function<void(std::int64_t task, std::int64_t batch)> observe;
  /// `end_batch` runs once all tasks have ended, beside other observers' `end_batch`.
  std::function<void(std::int64_t batch)> end_batch{};
};

struct ReplayPass {
  bool raw_ids = false;        ///< Whether batches have raw ids in place of rows.
  bool with_samples = false;   ///< Whether lookups say which sample they belong to.
  bool always_routes = false;  ///< Whether batches are routed even if there are no inputs.
  /// If set, the inputs' `history` follows the batches in that detail.
  std::optional<History::Detail> history{};
  std::int64_t ahead = 0;
  int threads = 0;
  /// `rework` may change each batch before it is routed, as a postproc does.
  std::function<void(std::int64_t number, TraceBatch& batch)> rework{};
  Progress progress{};
};

/// Reads each batch, routes it to the plan's shards, linearizes it for every input, and feeds the
/// observers.
void replay_batches(TraceReader& trace, const ShardingPlan& plan, std::deque<CacheInput>& inputs,
                    const std::vector<Observer>& observers, const ReplayPass& pass);

}  // namespace embsim
