#pragma once

#include <cstdint>

#include "core/portable/mch.h"
#include "gpu/kernels/merge_sort.h"

// What the three stages of `mch_update` share. The buckets, entries and histories of all maps that
// are due are numbered end to end, and every kernel serves all of them. Only the device knows how
// many ids there are at each stage, so each list has room for one id for every lookup.

namespace embsim::EMBSIM_GPU {

/// The entries of one bucket that a block reads, to select victims.
inline constexpr int kSelectTile = 8 * kBlockThreads;

/// Numbers of things, over all maps that are due or over those before one map.
struct MchExtents {
  std::int32_t buckets, entries, lookups, tiles;
};

struct ContestedTable : MchTable {
  MchExtents before;
};

/// One bucket's part in the contest.
struct ContestedBucket {
  std::int32_t table;
  std::int32_t first_slot;   ///< In its map.
  std::int32_t first_entry;  ///< Among the entries of all maps.
  std::int32_t open;         ///< The entries but for the last, which has the fallback slot.
  std::int32_t lookups;
  std::int32_t first_id = 0, end_id = 0;              ///< Its range of the distinct ids.
  std::int32_t first_newcomer = 0, end_newcomer = 0;  ///< Its range of the newcomers.
  std::int32_t winners = 0;
};

/// One distinct id of a bucket's history.
struct alignas(16) SeenId {
  static constexpr std::int32_t kNone = -1;

  RawId id;
  std::int32_t bucket;
  std::int32_t count;
  std::int32_t last_step;
  std::int32_t place;           ///< How many of the bucket's entries have a smaller id.
  std::int32_t score;           ///< `kNone` unless the id is a newcomer.
  std::int32_t ousted = kNone;  ///< The entry of the bucket whose slot the id has won.
};

/// The lengths of the lists.
struct ContestCounts {
  std::int32_t ids, newcomers, winners;
};

/// A newcomer as a key that sorts each bucket's best first.
struct Newcomer {
  static __device__ WideKey key(const SeenId& seen, std::int64_t number) {
    return {static_cast<std::uint32_t>(seen.bucket), ~static_cast<std::uint32_t>(seen.score),
            ~static_cast<std::uint32_t>(seen.count), static_cast<std::uint32_t>(number)};
  }
  __device__ explicit Newcomer(const WideKey& key)
      : bucket(key.first), score(~key.second), number(key.fourth) {}

  std::uint32_t bucket, score;
  std::uint32_t number;  ///< Its place among the distinct ids.
};

/// A resident that may lose its slot, as a key that sorts each bucket's worst first. Of two
/// residents with equal scores, the later is the worse.
struct Victim {
  static constexpr std::uint32_t kUnbeatable = ~0U;

  static __device__ WideKey key(std::uint32_t bucket, std::uint32_t score, std::uint32_t entry) {
    return {bucket, score, ~entry, 0};
  }
  __device__ explicit Victim(const WideKey& key) : score(key.second), entry(~key.third) {}

  std::uint32_t score;
  std::uint32_t entry;  ///< Counted from its bucket's first.
};

/// The state of one update, in the device's memory.
struct MchContest {
  /// The map that has the thing of this number, of the kind that `kExtent` counts.
  template <std::int32_t MchExtents::*kExtent>
  __device__ const ContestedTable& table_with(std::int64_t number) const {
    return tables[last_started(0, last_table,
                               [&](int t) { return tables[t].before.*kExtent <= number; })];
  }

  const ContestedTable* tables;
  int last_table;
  MchExtents all;
  ContestedBucket* buckets;
  ContestCounts* counts;
  SeenId* seen;        ///< By bucket and ascending id.
  WideKey* newcomers;  ///< The keys of `Newcomer`.
  WideKey* victims;    ///< The keys of `Victim`. A bucket has the same range as of the newcomers.
};

/// Counts and empties the histories, and refreshes the residents that were seen. Writes `buckets`,
/// `seen` and the sorted `newcomers`, and fills `victims` with unbeatable ones.
void rank_newcomers(GpuStream& stream, const MchContest& contest);

/// Writes each bucket's worst residents to `victims` in order: one for each newcomer, while they
/// last. No bucket has more than `largest` entries.
void rank_victims(GpuStream& stream, const MchContest& contest, std::int64_t largest);

}  // namespace embsim::EMBSIM_GPU
