#pragma once

#include "embsim/cache.h"
#include "gpu/kernels/stream.h"

// What the directories share. A step deduplicates the batch, lets the algorithm populate the
// cache, and looks every id up again.

namespace embsim::EMBSIM_GPU {

/// A directory's counters in the GPU's memory, summed over all batches.
struct Totals {
  unsigned long long distinct;  ///< Distinct ids, the sentinel included.
  unsigned long long distinct_lookups;
  unsigned long long distinct_misses;
  unsigned long long inserted;
  unsigned long long lookups;
  unsigned long long absent_before;
  unsigned long long absent_after;
};

/// The directory as kernels see it during one step.
struct Lines {
  LinearId* tags;
  Totals* totals;
  SetHash set_of;
  std::int32_t sets;
  LinearId sentinel;
  std::int64_t now = 0;             ///< The number of the batch, from 1.
  std::int64_t released = 0;        ///< A line with a later stamp must stay.
  Insertion* insertions = nullptr;  ///< By distinct id, if they are wanted.
};

/// The batch's distinct ids. Only the device knows their number, so launches cover the capacity.
struct Distinct {
  const LinearId* ids;
  const std::int32_t* counts;
  const std::int32_t* length;
  std::int64_t capacity;    ///< The number of the batch's lookups.
  const LinearId* lookups;  ///< The id of each lookup, in the batch's order.

  /// This thread's distinct id, or the sentinel if the thread has none.
  __device__ LinearId mine(const Lines& lines) const {
    return thread_in_grid() < *length ? ids[thread_in_grid()] : lines.sentinel;
  }
  __device__ bool block_has_any() const { return thread_in_grid() - threadIdx.x < *length; }
};

/// Adds to the totals what each thread found for its distinct id. The whole block must call.
__device__ inline void count_probe(const Lines& lines, const Distinct& distinct, bool real,
                                   bool missed) {
  const std::int64_t i = thread_in_grid();
  if (i == 0) lines.totals->distinct += *distinct.length;
  count_over_block(&lines.totals->distinct_lookups, real);
  count_over_block(&lines.totals->distinct_misses, missed);
  add_over_block(&lines.totals->absent_before, missed ? distinct.counts[i] : 0);
}

/// The base of the GPU's directories, each of which supplies `populate`.
class GpuDirectory : public CacheDirectory {
 public:
  GpuDirectory(Stream& stream, const CacheConfig& config);

 protected:
  /// The ids of all batches so far, this one included.
  std::int64_t requested() const { return requested_; }

 private:
  virtual void populate(GpuStream& stream, const Lines& lines, const Distinct& distinct) = 0;

  void do_prefetch(Stream& stream, const Pass& pass) final;
  void do_locate(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations) final;
  CacheCounters do_counters(Stream& stream) const final;

  Lines lines() const;
  void locate_and_count(GpuStream& stream, Totals* totals, ConstLinearIdView ids,
                        View<CacheLine> locations) const;

  LinearIdBuffer tags_;
  Buffer<Totals> totals_;
  std::int64_t calls_ = 0;
  std::int64_t requested_ = 0;
};

}  // namespace embsim::EMBSIM_GPU
