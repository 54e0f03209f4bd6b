#pragma once

#include "embsim/cache.h"
#include "gpu/kernels/stream.h"

// What the directories share. In a pass, the algorithm's first kernel deduplicates the lookups in a
// hash table and probes the cache once for each distinct id. The algorithm then inserts its misses,
// and a last kernel gives each lookup its line. All that changes from batch to batch is in the
// GPU's memory, so a pass that was captured in a CUDA graph can be replayed.

namespace embsim::EMBSIM_GPU {

/// A directory's counters in the GPU's memory, summed over all passes.
struct Totals {
  unsigned long long passes;
  unsigned long long requested;
  unsigned long long distinct;  ///< Distinct ids, the sentinel included.
  unsigned long long distinct_lookups;
  unsigned long long distinct_misses;
  unsigned long long inserted;
  unsigned long long lookups;
  unsigned long long absent_before;
  unsigned long long absent_after;
};

/// The directory as kernels see it.
struct Lines {
  LinearId* tags;
  Totals* totals;
  SetHash set_of;
  LinearId sentinel;
};

/// The time of a pass, as distances from the directory's clock, which are the same at every step.
struct PassTime {
  /// The number of the pass's batch, from 1.
  __device__ std::int64_t now() const { return *clock + advance; }
  /// The last batch that was released. A line with a later stamp must stay.
  __device__ std::int64_t released() const { return now() - locked; }

  std::int64_t* clock;   ///< The pass's last kernel sets the clock to `now()`.
  std::int64_t advance;  ///< 1 in a batch's first pass, and 0 in its others.
  std::int64_t locked;   ///< The batches that have not been released, this one included.
};

/// One thread's lookup.
struct Lookup {
  LinearId id;  ///< The sentinel stands in for a bad id.
  /// In the lowest lane of a warp that has a real id, the lanes that have it. In other lanes, 0.
  int uses;
  bool is_first;       ///< True in one thread for each distinct id, the sentinel included.
  std::uint32_t slot;  ///< The id's place in the hash table.

  /// Whether this thread probes the cache for all lookups of its id.
  __device__ bool probes() const { return is_first && uses > 0; }
};

/// The lookups of one pass, with a hash table of their distinct ids that is at most half full.
struct Lookups {
  static constexpr LinearId kEmptySlot = -1;

  /// Checks this thread's id, and enters it in the table. The whole warp calls.
  __device__ Lookup take(const Lines& lines) const {
    const std::int64_t i = thread_in_grid();
    LinearId id = i < count ? ids[i] : lines.sentinel;
    if (!in_range(id, lines.sentinel + 1)) {
      faults.note(Fault::id_outside_space, i);
      id = lines.sentinel;
    }
    const unsigned peers = __match_any_sync(kWholeWarp, id);
    const int leader = __ffs(peers) - 1;
    Lookup lookup{id, 0, false, 0};
    if (i < count && lane_in_warp() == leader) {
      if (id != lines.sentinel) lookup.uses = __popc(peers);
      enter(lookup);
    }
    lookup.slot = __shfl_sync(kWholeWarp, lookup.slot, leader);
    if (i < count) slot_of[i] = lookup.slot;
    return lookup;
  }

  /// Keeps and counts the line that this thread's probe found, if it made one. The whole block must
  /// call.
  __device__ void record(const Lines& lines, const Lookup& lookup, CacheLine line) const {
    if (lookup.is_first) line_before[lookup.slot] = line;
    count_over_block(&lines.totals->distinct, lookup.is_first);
    count_over_block(&lines.totals->distinct_lookups, lookup.probes());
    count_over_block(&lines.totals->distinct_misses, lookup.probes() && line == kNotCached);
  }

  const LinearId* ids;
  std::int64_t count;
  LinearId* slots;         ///< The hash table, of `2 * count` ids.
  CacheLine* line_before;  ///< By slot: the id's line when the pass began.
  std::uint32_t* slot_of;  ///< By lookup.
  FaultLog faults;

 private:
  /// Finds the id's slot, or claims an empty one. Each attempt has a hash of its own, which keeps
  /// the longest search far shorter than linear probing would. A slot is read before it is claimed,
  /// so that a hot id costs few atomics.
  __device__ void enter(Lookup& lookup) const {
    for (std::uint64_t state = fmix64(lookup.id);; ++state) {
      lookup.slot = static_cast<std::uint32_t>(multiply_high(fmix64(state), 2 * count));
      LinearId held = load_volatile(slots + lookup.slot);
      if (held == kEmptySlot) {
        held = static_cast<LinearId>(
            atomicCAS(reinterpret_cast<unsigned long long*>(slots + lookup.slot),
                      static_cast<unsigned long long>(kEmptySlot),
                      static_cast<unsigned long long>(lookup.id)));
      }
      lookup.is_first = held == kEmptySlot;
      if (lookup.is_first || held == lookup.id) return;
    }
  }
};

/// The base of the GPU's directories, each of which supplies `populate`.
class GpuDirectory : public CacheDirectory {
 public:
  GpuDirectory(Stream& stream, const CacheConfig& config);

  View<const std::int64_t> clock() const final { return device_clock_.view(); }

 protected:
  /// What the kernels of one pass work on.
  struct Step {
    Lines lines;
    Lookups lookups;
    PassTime time;
    Insertion* insertions;  ///< Null if they are not wanted.
  };

 private:
  /// Takes and records each lookup, and inserts the misses.
  virtual void populate(GpuStream& stream, const Step& step) = 0;

  void do_prefetch(Stream& stream, const Pass& pass) final;
  void do_skip_batch(Stream& stream) final;
  void do_locate(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations) final;
  CacheCounters do_counters(Stream& stream) const final;

  Lines lines() const;

  LinearIdBuffer tags_;
  Buffer<Totals> totals_;
  Buffer<std::int64_t> device_clock_;
  std::int64_t latest_batch_ = 0;  ///< The last batch that the device's clock was advanced for.
};

}  // namespace embsim::EMBSIM_GPU
