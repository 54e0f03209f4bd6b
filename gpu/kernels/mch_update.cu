#include <vector>

#include "gpu/kernels/mch_contest.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/scan.h"

// An update takes one pass over all buckets of all maps that are due. Its first stages rank each
// bucket's newcomers, and as many of its worst residents. Here a thread sets the i-th best newcomer
// against the i-th worst resident. Two scans then count the winners and the losers before each
// entry, and a thread moves each entry to its new place in the order of ids. A bucket has as many
// winners as losers, so the scans run on across buckets and maps.

namespace embsim::EMBSIM_GPU {
namespace {

/// The most lookups, and the most entries, of one update.
constexpr std::int64_t kMostContested = (std::int64_t{1} << 30) - 1;

/// The changes that the contest makes to the entries.
struct Merge {
  /// By entry: at first 1 for a loser, and after its scan how many losers there are up to it.
  std::int32_t* losers;
  std::int32_t* winners;  ///< Each winner's place among the distinct ids, ascending.
  std::int32_t* places;   ///< The entry that each winner goes before.
};

/// Newcomers get worse and victims better, so a bucket's winners are its first newcomers.
EMBSIM_KERNEL mch_count_winners_kernel(MchContest contest) {
  const std::int64_t i = thread_in_grid();
  if (i >= contest.counts->newcomers) return;
  const auto wins = [&](std::int64_t pair) {
    return Newcomer(contest.newcomers[pair]).score > Victim(contest.victims[pair]).score;
  };
  ContestedBucket& bucket = contest.buckets[Newcomer(contest.newcomers[i]).bucket];
  if (wins(i) && (i + 1 == bucket.end_newcomer || !wins(i + 1)))
    bucket.winners = static_cast<std::int32_t>(i + 1 - bucket.first_newcomer);
}

/// Pairs the winners with the losers. The best newcomer takes the slot of the best loser.
EMBSIM_KERNEL mch_oust_kernel(MchContest contest, Merge merge) {
  const std::int64_t i = thread_in_grid();
  if (i >= contest.counts->newcomers) return;
  const Newcomer newcomer(contest.newcomers[i]);
  const ContestedBucket bucket = contest.buckets[newcomer.bucket];
  const std::int64_t rank = i - bucket.first_newcomer;
  if (rank >= bucket.winners) return;
  const Victim loser(contest.victims[bucket.first_newcomer + bucket.winners - 1 - rank]);
  contest.seen[newcomer.number].ousted = static_cast<std::int32_t>(loser.entry);
  merge.losers[bucket.first_entry + loser.entry] = 1;
}

/// Lists the winners in the order of ids, and counts the losers up to each entry.
void count_changes(GpuStream& stream, const MchContest& contest, const Merge& merge) {
  const auto has_won = [=] EMBSIM_DEVICE(std::int64_t number) -> ScanValue {
    return number < contest.counts->ids && contest.seen[number].ousted != SeenId::kNone ? 1 : 0;
  };
  const auto list = [=] EMBSIM_DEVICE(std::int64_t number, ScanValue before, ScanValue won) {
    if (number + 1 == contest.all.lookups)
      contest.counts->winners = static_cast<std::int32_t>(before + won);
    if (won == 0) return;
    const SeenId& seen = contest.seen[number];
    merge.places[before] = contest.buckets[seen.bucket].first_entry + seen.place;
    merge.winners[before] = static_cast<std::int32_t>(number);
  };
  scan(stream, "mch_list_winners", contest.all.lookups, has_won, list);

  const auto has_lost = [=] EMBSIM_DEVICE(std::int64_t entry) -> ScanValue {
    return merge.losers[entry];
  };
  const auto count = [=] EMBSIM_DEVICE(std::int64_t entry, ScanValue before, ScanValue lost) {
    merge.losers[entry] = static_cast<std::int32_t>(before + lost);
  };
  scan(stream, "mch_count_losers", contest.all.entries, has_lost, count);
}

/// Writes the updated entry that has this number among those of all maps.
__device__ void write_entry(const ContestedTable& map, std::int64_t entry, RawId id, Slot slot,
                            std::int64_t count, std::int32_t last_step) {
  const MchEntries updated = map.updated;
  const std::int64_t at = entry - map.before.entries;
  if (at % kFenceSpacing == 0) map.fences[at / kFenceSpacing] = id;
  updated.ids[at] = id;
  updated.slots[at] = slot;
  updated.counts[at] = count;
  updated.last_steps[at] = last_step;
}

EMBSIM_KERNEL mch_move_residents_kernel(MchContest contest, Merge merge) {
  const std::int64_t entry = thread_in_grid();
  if (entry >= contest.all.entries) return;
  const std::int32_t losers = merge.losers[entry];
  if (losers != sum_before(merge.losers, entry)) return;
  const int winners = last_started(0, contest.counts->winners,
                                   [&](int end) { return merge.places[end - 1] <= entry; });
  const ContestedTable& map = contest.table_with<&MchExtents::entries>(entry);
  const MchEntries from = map.entries;
  const std::int64_t at = entry - map.before.entries;
  write_entry(map, entry - losers + winners, from.ids[at], from.slots[at], from.counts[at],
              from.last_steps[at]);
}

EMBSIM_KERNEL mch_move_winners_kernel(MchContest contest, Merge merge, Reassignments reassigned) {
  const std::int64_t i = thread_in_grid();
  if (i >= reassigned.rows.size()) return;
  if (i >= contest.counts->winners) return reassigned.set_unused(i);
  const SeenId seen = contest.seen[merge.winners[i]];
  const std::int32_t place = merge.places[i];
  const ContestedBucket bucket = contest.buckets[seen.bucket];
  const ContestedTable& map = contest.tables[bucket.table];
  const Slot slot = map.entries.slots[bucket.first_slot + seen.ousted];
  const RawId former_id = map.entries.ids[bucket.first_slot + seen.ousted];
  write_entry(map, place - sum_before(merge.losers, place) + i, seen.id, slot, seen.count,
              seen.last_step);
  reassigned.set(i, bucket.table, bucket.first_slot + slot, seen.id, former_id);
}

/// Adds a map that is due to the extents of those before it.
void extend_by(MchExtents& all, const MchTable& map) {
  const MapLayout& layout = map.layout;
  if (all.entries + layout.rows() > kMostContested ||
      all.lookups + map.history.bound > kMostContested) {
    throw Error(
        "mch_update",
        "the maps that are due have 2^30 slots or more, or as many lookups in their histories",
        "give the tables to several modules or shards, or set a smaller `history_size`");
  }
  all.buckets += layout.own_buckets;
  all.entries += layout.rows();
  all.lookups += map.history.bound;
  all.tiles += layout.own_buckets * ceil_div<std::int64_t>(layout.slots.size(0), kSelectTile);
}

struct UpdateWorkspace {
  const Backend& backend;
  std::vector<ContestedTable> host_tables{};
  Buffer<ContestedTable> tables{backend};
  Buffer<ContestedBucket> buckets{backend};
  Buffer<ContestCounts> counts{backend, 1};
  Buffer<SeenId> seen{backend};
  Buffer<WideKey> newcomers{backend}, victims{backend};
  Buffer<std::int32_t> losers{backend}, winners{backend}, places{backend};
};

}  // namespace

std::int64_t mch_update(Stream& stream, std::span<const MchTable> maps,
                        const Reassignments& reassigned) {
  auto& gpu = static_cast<GpuStream&>(stream);
  auto& scratch = gpu.workspace<UpdateWorkspace>();
  MchExtents all{};
  std::int64_t largest = 0;
  scratch.host_tables.clear();
  for (const MchTable& map : maps) {
    scratch.host_tables.push_back({map, all});
    if (!map.is_due) continue;
    extend_by(all, map);
    largest = std::max(largest, map.layout.slots.size(0));
  }
  const MchContest contest{scratch.tables.assign(gpu, scratch.host_tables).data(),
                           static_cast<int>(maps.size()) - 1,
                           all,
                           scratch.buckets.resize(all.buckets).data(),
                           scratch.counts.data(),
                           scratch.seen.resize(all.lookups).data(),
                           scratch.newcomers.resize(all.lookups).data(),
                           scratch.victims.resize(all.lookups).data()};
  rank_newcomers(gpu, contest);
  rank_victims(gpu, contest, largest);

  const Merge merge{scratch.losers.resize(all.entries).data(),
                    scratch.winners.resize(reassigned.size()).data(),
                    scratch.places.resize(reassigned.size()).data()};
  gpu.fill(scratch.losers.view(), 0);
  gpu.launch_threads("mch_count_winners", mch_count_winners_kernel, all.lookups, contest);
  gpu.launch_threads("mch_oust", mch_oust_kernel, all.lookups, contest, merge);
  count_changes(gpu, contest, merge);
  gpu.launch_threads("mch_move_residents", mch_move_residents_kernel, all.entries, contest, merge);
  gpu.launch_threads("mch_move_winners", mch_move_winners_kernel, reassigned.size(), contest, merge,
                     reassigned);
  return reassigned.size();
}

}  // namespace embsim::EMBSIM_GPU
