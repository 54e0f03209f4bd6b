#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/portable/buckets.h"
#include "embsim/backend.h"
#include "embsim/collision.h"
#include "embsim/eviction.h"
#include "embsim/table.h"
#include "embsim/tiers.h"
#include "embsim/zch_counts.h"
#include "runtime/sharding/router.h"

namespace embsim {

struct SchemeConfig {
  /// TorchRec's usual id space for a virtual table.
  static constexpr std::int64_t kVirtualRows = std::int64_t{1} << 50;
  static constexpr std::int64_t kMostSlots = std::numeric_limits<std::int32_t>::max();

  /// The bound that the module takes raw ids to have, or 0.
  std::int64_t input_hash_size() const;
  std::int64_t slots_of(int shard) const { return share_of(slots, shard); }
  /// The size of a row, with what upstream keeps beside it.
  std::int64_t slot_bytes() const { return slot_bytes(row_bytes); }
  std::int64_t slot_bytes(std::int64_t of_row) const;
  /// A shard's share of so many rows of the whole table.
  std::int64_t share_of(std::int64_t rows, int shard) const;
  /// The slots that a simulation must keep in arrays. MCH counts the same in any bucket that has
  /// room for all ids, and hash ZCH needs no array if it stays nearly empty.
  std::int64_t simulated_slots() const;

  Module module;  ///< The scheme, where `dense` folds ids by modulo.
  std::int64_t slots;
  int shards;
  std::int64_t row_bytes;  ///< The size of a row with its optimizer's state.
  CollisionOptions collision;
  Eviction eviction;  ///< The rule of `kv`. Each shard's slots are its `max_rows`.
  std::uint64_t seed;
  /// An upper bound on the distinct ids that the scheme will be given, if one is known.
  std::optional<std::int64_t> most_ids{};

  // The members below are for `kv`.
  double admit_chance = 1;
  /// If above 0, the rows lie in a cache, DRAM and an SSD. The first two hold so many, over all
  /// shards.
  std::int64_t cache_rows = 0;
  std::int64_t dram_rows = 0;
};

/// Simulates how one table's raw ids get their rows, without keeping any rows.
class Scheme {
 public:
  virtual ~Scheme() = default;

  const SchemeConfig& config() const { return config_; }
  /// `feature_ends` says where the ids of each of the table's features end, if it has several.
  void serve(ConstRawIdView ids, std::int64_t now, std::span<const std::int64_t> feature_ends = {});
  /// Runs a round of eviction in each shard that has had none since the last batch.
  virtual void evict(std::int64_t /*now*/) {}

  /// Gives each shard's live ids and bytes.
  std::vector<ZchCounts> levels() const;
  /// What the tiers have counted so far, if the rows lie in tiers.
  virtual std::vector<TierCounts> tiers() { return {}; }
  /// Gives each shard's counts, with the events since the last call.
  std::vector<ZchCounts> take_counts();
  /// Lookups of ids beyond `input_hash_size`, and of the one that marks an empty slot.
  std::int64_t out_of_range() const { return out_of_range_; }
  std::int64_t reserved() const { return reserved_; }
  /// Whether there are several shards and some lookups, all of which went to the first shard.
  bool is_lopsided() const { return config_.shards > 1 && first_shard_used_ && !others_used_; }
  /// The lookups that MCH's history had no room for.
  virtual std::int64_t uncounted() const { return 0; }

 protected:
  explicit Scheme(const SchemeConfig& config);

  int shard_of(RawId id) const {
    const RawId routed = config_.module == Module::dense ? fold(id, config_.slots) : id;
    return shard_of_bucket_[buckets_.of(routed)];
  }
  void admitted(RawId id) { ++counts_[shard_of(id)].live_ids; }
  void collided(RawId id) { lost(id, &ZchCounts::collisions); }
  void refused(RawId id) { lost(id, &ZchCounts::refused); }
  void evicted(RawId id);

  SchemeConfig config_;
  std::optional<RawId> reserved_id_;
  std::vector<std::int64_t> feature_ends_;  ///< Those of the batch in hand.

 private:
  /// Counts a lookup that its id has no row for.
  void lost(RawId id, std::int64_t ZchCounts::*cause);
  virtual void do_serve(ConstRawIdView ids, std::int64_t now) = 0;

  Buckets buckets_{};
  /// The routing as a table, which spares a lookup its divisions.
  std::vector<int> shard_of_bucket_;
  std::vector<ZchCounts> counts_;
  absl::flat_hash_set<RawId> gone_;  ///< The ids that were evicted, and not seen since.
  /// The ids that were evicted, and have not been looked up in a row of their own since.
  absl::flat_hash_set<RawId> untrained_;
  absl::flat_hash_set<RawId> returning_;  ///< The batch's ids that were untrained when it began.
  std::int64_t out_of_range_ = 0;
  std::int64_t reserved_ = 0;
  bool first_shard_used_ = false;
  bool others_used_ = false;
};

/// Makes a scheme that folds ids by modulo. The first id to use a row owns that row.
std::unique_ptr<Scheme> make_modulo_scheme(const SchemeConfig& config);
std::unique_ptr<Scheme> make_key_value_scheme(const Backend& backend, const SchemeConfig& config);
/// Makes hash ZCH, in memory that follows its ids and not its slots.
std::unique_ptr<Scheme> make_sparse_hash_scheme(const SchemeConfig& config);
/// Makes a scheme around the very map that `ManagedCollisionEmbedding` has.
std::unique_ptr<Scheme> make_map_scheme(const Backend& backend, const SchemeConfig& config);

}  // namespace embsim
