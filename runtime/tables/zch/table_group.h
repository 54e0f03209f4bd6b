#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/tables/tbe/dense_tables.h"
#include "runtime/tables/zch/collision_map.h"

namespace embsim {

/// A managed-collision module's tables of one kind, `mch` or `hash`. Each function serves all of
/// them with the same launches, and passes over the batch's runs of other tables.
class TableGroup {
 public:
  /// `maps` has a map for each table of `dense`, and at least one of this kind. Both outlive the
  /// group.
  TableGroup(Stream& stream, const DenseTables& dense,
             std::span<const std::unique_ptr<CollisionMap>> maps, Module kind);

  void learn(Stream& stream, const MapBatch& batch, std::int64_t now, ReassignmentList& reassigned);
  void find(Stream& stream, MapLookup lookup);

  /// Gives each reassigned slot a fresh row, in its table and in the cache.
  void restart_rows(Stream& stream, const ReassignmentList& reassigned);
  /// Prunes a batch's lookups of the reassigned slots.
  void prune(Stream& stream, const ReassignmentList& reassigned, std::span<const IdRun> runs,
             RowIdView rows);

 private:
  /// The runs of the group's tables, which are numbered by their places in the group. The result is
  /// valid until the next call.
  std::span<const IdRun> own_runs(std::span<const IdRun> runs);

  const DenseTables& dense_;
  std::vector<int> places_;  ///< For each table of the module, its place in the group or -1.
  std::vector<IdRun> runs_;
  // The three lists below have an entry for each table of the group.
  std::vector<CollisionMap*> maps_;
  std::vector<std::int64_t> heights_;
  Buffer<MappedRows> rows_{dense_.backend};
  /// The cache's space, with the group's tables for features. There is none if none is cached.
  std::optional<CacheSpace> space_;
  LinearIdBuffer linear_ids_{dense_.backend};
  Buffer<CacheLine> locations_{dense_.backend};
};

}  // namespace embsim
