#include "gpu/kernels/mch_contest.h"
#include "gpu/kernels/scan.h"

// The first stage of `mch_update`. All histories are sorted together by bucket, id and step, and a
// scan lists the runs of equal ids. A thread for each distinct id applies the filter, and bisects
// its bucket for the id. A second scan lists the ids that are not resident, and they are sorted by
// bucket and score.

namespace embsim::EMBSIM_GPU {
namespace {

/// A lookup of a history as a key that sorts by bucket, id and step.
struct Lookup {
  static constexpr std::uint32_t kNoBucket = ~0U;  ///< Marks room that a history has not used.
  static constexpr std::uint64_t kSignBit = std::uint64_t{1} << 63;

  static __device__ WideKey key(int bucket, RawId id, std::int32_t step) {
    const std::uint64_t bits = static_cast<std::uint64_t>(id) ^ kSignBit;
    return {static_cast<std::uint32_t>(bucket), static_cast<std::uint32_t>(bits >> 32),
            static_cast<std::uint32_t>(bits), static_cast<std::uint32_t>(step)};
  }
  __device__ explicit Lookup(const WideKey& key)
      : bucket(key.first),
        id(static_cast<RawId>((std::uint64_t{key.second} << 32 | key.third) ^ kSignBit)),
        step(static_cast<std::int32_t>(key.fourth)) {}

  std::uint32_t bucket;
  RawId id;
  std::int32_t step;
};

EMBSIM_KERNEL mch_gather_kernel(MchContest contest, WideKey* lookups) {
  const std::int64_t i = thread_in_grid();
  if (i >= contest.all.lookups) return;
  const ContestedTable& map = contest.table_with<&MchExtents::lookups>(i);
  const std::int64_t at = i - map.before.lookups;
  WideKey key{Lookup::kNoBucket, 0, 0, 0};
  if (at < map.history.totals->size) {
    const RawId id = map.history.ids[at];
    key = Lookup::key(map.before.buckets + map.layout.own_bucket_of(id), id, map.history.steps[at]);
  }
  lookups[i] = key;
}

/// Describes each bucket, and empties its history.
EMBSIM_KERNEL mch_buckets_kernel(MchContest contest) {
  const std::int64_t number = thread_in_grid();
  if (number >= contest.all.buckets) return;
  const ContestedTable& map = contest.table_with<&MchExtents::buckets>(number);
  const auto own = static_cast<int>(number - map.before.buckets);
  const int bucket = map.layout.first_bucket + own;
  const auto first = static_cast<std::int32_t>(map.layout.first_slot(bucket));
  contest.buckets[number] = {
      static_cast<std::int32_t>(&map - contest.tables), first, map.before.entries + first,
      static_cast<std::int32_t>(map.layout.slots.size(bucket) - 1), map.history.buckets[own].size};
  map.history.buckets[own].size = 0;
  if (own == 0) map.history.totals->size = 0;
}

/// Writes where each run of equal ids ends among the sorted lookups, and each bucket's range of
/// runs.
void list_ids(GpuStream& stream, const MchContest& contest, const WideKey* lookups,
              std::int32_t* ends) {
  const std::int64_t last = contest.all.lookups - 1;
  const auto ends_run = [=] EMBSIM_DEVICE(std::int64_t i) -> ScanValue {
    const Lookup here(lookups[i]);
    const Lookup next(lookups[i == last ? i : i + 1]);
    const bool differs = i == last || next.bucket != here.bucket || next.id != here.id;
    return differs && here.bucket != Lookup::kNoBucket ? 1 : 0;
  };
  const auto note_run = [=] EMBSIM_DEVICE(std::int64_t i, ScanValue before, ScanValue is_end) {
    const auto number = static_cast<std::int32_t>(before);
    if (i == last) contest.counts->ids = static_cast<std::int32_t>(before + is_end);
    if (is_end != 0) ends[number] = static_cast<std::int32_t>(i + 1);
    const std::uint32_t bucket = lookups[i].first;
    if (bucket == Lookup::kNoBucket) return;
    if (i == 0 || lookups[i - 1].first != bucket) contest.buckets[bucket].first_id = number;
    if (i == last || lookups[i + 1].first != bucket) contest.buckets[bucket].end_id = number + 1;
  };
  scan(stream, "mch_list_ids", contest.all.lookups, ends_run, note_run);
}

/// Describes each distinct id. A resident that passes the filter has its count and step refreshed.
EMBSIM_KERNEL mch_meet_kernel(MchContest contest, const WideKey* lookups,
                              const std::int32_t* ends) {
  const std::int64_t number = thread_in_grid();
  if (number >= contest.counts->ids) return;
  const std::int32_t count = ends[number] - sum_before(ends, number);
  const Lookup last(lookups[ends[number] - 1]);
  const ContestedBucket bucket = contest.buckets[last.bucket];
  const ContestedTable& map = contest.tables[bucket.table];
  const RawId* residents = map.entries.ids + bucket.first_slot;
  const auto place = static_cast<std::int32_t>(last_started<std::int64_t>(
      0, bucket.open, [&](std::int64_t end) { return residents[end - 1] < last.id; }));

  SeenId seen{last.id,      static_cast<std::int32_t>(last.bucket), count, last.step, place,
              SeenId::kNone};
  if (portable::MchAdmission(map, bucket.lookups, bucket.end_id - bucket.first_id)
          .passes(last.id, count)) {
    if (residents[place] == last.id) {
      map.entries.counts[bucket.first_slot + place] += count;
      map.entries.last_steps[bucket.first_slot + place] = last.step;
    } else {
      seen.score = static_cast<std::int32_t>(portable::MchScore(map)(count, last.step));
    }
  }
  contest.seen[number] = seen;
}

/// Lists the newcomers by bucket and id, with an unbeatable victim for each.
void list_newcomers(GpuStream& stream, const MchContest& contest) {
  const auto is_newcomer = [=] EMBSIM_DEVICE(std::int64_t number) -> ScanValue {
    return number < contest.counts->ids && contest.seen[number].score >= 0 ? 1 : 0;
  };
  const auto list = [=] EMBSIM_DEVICE(std::int64_t number, ScanValue before, ScanValue is_listed) {
    const auto through = static_cast<std::int32_t>(before + is_listed);
    if (number + 1 == contest.all.lookups) contest.counts->newcomers = through;
    if (number >= contest.counts->ids) return;
    const SeenId seen = contest.seen[number];
    ContestedBucket& bucket = contest.buckets[seen.bucket];
    if (number == bucket.first_id) bucket.first_newcomer = static_cast<std::int32_t>(before);
    if (number + 1 == bucket.end_id) bucket.end_newcomer = through;
    if (is_listed == 0) return;
    contest.newcomers[before] = Newcomer::key(seen, number);
    contest.victims[before] = Victim::key(seen.bucket, Victim::kUnbeatable, 0);
  };
  scan(stream, "mch_list_newcomers", contest.all.lookups, is_newcomer, list);
}

struct NewcomersWorkspace {
  const Backend& backend;
  Buffer<std::int32_t> ends{backend};
};

}  // namespace

void rank_newcomers(GpuStream& stream, const MchContest& contest) {
  const std::int64_t room = contest.all.lookups;
  // The sorted lookups are done with before the newcomers are listed, so the two share an array.
  const View<WideKey> keys(contest.newcomers, room, kMemory);
  std::int32_t* ends = stream.workspace<NewcomersWorkspace>().ends.resize(room).data();
  stream.launch_threads("mch_gather", mch_gather_kernel, room, contest, keys.data());
  stream.launch_threads("mch_buckets", mch_buckets_kernel, contest.all.buckets, contest);
  merge_sort(stream, keys);
  list_ids(stream, contest, keys.data(), ends);
  stream.launch_threads("mch_meet", mch_meet_kernel, room, contest, keys.data(), ends);
  list_newcomers(stream, contest);
  merge_sort(stream, keys, &contest.counts->newcomers);
}

}  // namespace embsim::EMBSIM_GPU
