#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "embsim/reading.h"

namespace embsim {

/// Gives any thread a trace's samples by their numbers, and keeps the batches that were read last.
class SampleStore {
 public:
  SampleStore(TraceReader& trace, std::vector<bool> raw, std::int64_t kept_samples);

  /// Fills a batch with the samples that its `numbers` name. Each id is copied once, from the
  /// trace's batch to its place in FBGEMM's layout.
  void gather(SampleBatch& batch);

 private:
  /// Gives one of the trace's batches, and reads it unless it is kept. The caller holds the mutex.
  const std::shared_ptr<const TraceBatch>& batch_at(std::size_t index);

  TraceReader& trace_;
  std::vector<bool> raw_;
  std::int64_t kept_samples_;
  std::vector<std::int64_t> starts_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const TraceBatch>> batches_;  ///< A batch is null unless kept.
  std::deque<std::size_t> kept_;                            ///< The kept batches, oldest first.
  std::int64_t samples_ = 0;                                ///< The samples in the kept batches.
};

}  // namespace embsim
