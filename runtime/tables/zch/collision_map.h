#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/ops/collision.h"
#include "core/staging.h"
#include "embsim/sharding.h"
#include "embsim/table.h"
#include "runtime/tables/owned_buckets.h"
#include "runtime/tables/zch/reassignment_list.h"

namespace embsim {

struct MapConfig {
  Module module;       ///< Either `mch` or `hash`.
  std::int64_t slots;  ///< The slots of the whole map, over all parts.
  CollisionOptions options{};
  Part part{};
  std::uint64_t seed = 0;

  std::int64_t input_hash_size() const {
    return options.input_hash_size.value_or(module == Module::mch ? kMchEmpty : 0);
  }
  Buckets buckets() const { return Buckets::over(input_hash_size(), options.buckets); }
  RawId empty() const { return module == Module::mch ? kMchEmpty : kHashEmpty; }
};

/// The lookups that one bucket of MCH has had in this interval.
struct BucketHistory {
  std::int64_t capacity = 0;  ///< The most lookups that are kept, or 0 before the first.
  std::vector<RawId> ids{};
  std::vector<std::int32_t> steps{};
};

/// All that a map's part knows, on the host.
struct MapState {
  std::int64_t step = 0;
  std::vector<RawId> ids{};  ///< The id in each row.
  /// The usage of each row. MCH has steps for times; hash ZCH has expiries, and no counts.
  std::vector<Usage> usage{};
  /// MCH's history of each bucket. A state that is loaded may leave it empty.
  std::vector<BucketHistory> histories{};
};

class CollisionMap;

/// Maps of one module, either all `mch` or all `hash`, which share their launches.
using MapGroup = std::span<CollisionMap* const>;

/// Gives raw ids the rows of a table of fixed height. Every backend gives the same ones.
class CollisionMap {
 public:
  virtual ~CollisionMap() = default;

  const MapConfig& config() const { return config_; }
  /// This part's buckets and rows. Its rows count from `first_row`.
  const OwnedBuckets& buckets() const { return buckets_; }
  Row first_row() const { return layout_.first_row; }
  std::int64_t rows() const { return layout_.rows(); }
  /// Waits for the stream, and returns the lookups that found MCH's history full.
  virtual std::int64_t uncounted(Stream& /*stream*/) const { return 0; }

  // Ids are in the host's memory or the backend's, and must be of this part's buckets.

  /// Lets one batch's ids compete for slots. `now` is from 0 to 2^62. Returns the slots that
  /// changed hands, which are valid until the next call.
  const ReassignmentList& learn(Stream& stream, ConstRawIdView ids, std::int64_t now);
  /// Writes each id's row, and whether it has that to itself, into the backend's memory.
  void find(Stream& stream, ConstRawIdView ids, RowIdView rows, View<std::uint8_t> owned);

  // The two functions below do the same for a group, with a batch that the caller has checked and
  // brought to the backend's memory.

  static void learn_together(Stream& stream, MapGroup maps, const MapBatch& batch, std::int64_t now,
                             ReassignmentList& reassigned);
  static void find_together(Stream& stream, MapGroup maps, const MapLookup& lookup);

  virtual MapState state(Stream& stream) const = 0;
  virtual void load(Stream& stream, const MapState& state) = 0;

 protected:
  CollisionMap(const Backend& backend, const MapConfig& config);

  MapConfig config_;
  OwnedBuckets buckets_;
  MapLayout layout_;
  std::int64_t step_ = 0;

 private:
  ReassignmentList reassigned_;
  StagedArray staged_ids_;
};

/// What differs between MCH and hash ZCH. `learn` finds each map at its new step.
struct MapKind {
  std::unique_ptr<CollisionMap> (*make)(Stream&, const MapConfig&);
  decltype(&CollisionMap::learn_together) learn;
  decltype(&CollisionMap::find_together) find;
};
extern const MapKind kMchKind, kHashKind;

/// Refuses settings that are out of range, by name.
void require_map_config(const MapConfig& config);

/// Makes an empty map of the config's module.
std::unique_ptr<CollisionMap> make_collision_map(Stream& stream, const MapConfig& config);

}  // namespace embsim
