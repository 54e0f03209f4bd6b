#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "embsim/reading.h"

namespace embsim {

/// A trace's samples by their numbers, for any thread. It keeps the batches that it read last.
class SampleStore {
 public:
  SampleStore(TraceReader& trace, std::vector<bool> raw, std::int64_t kept_samples);

  /// Fills a batch with the samples that its `numbers` name. Each id is copied once, from the
  /// trace's batch to its place in FBGEMM's layout.
  void gather(SampleBatch& batch);

 private:
  /// The caller holds the mutex.
  const std::shared_ptr<const TraceBatch>& batch_at(std::size_t index);

  TraceReader& trace_;
  std::vector<bool> raw_;
  std::int64_t kept_samples_;
  std::vector<std::int64_t> starts_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const TraceBatch>> batches_;  ///< Null unless it is kept.
  std::deque<std::size_t> kept_;                            ///< The oldest first.
  std::int64_t samples_ = 0;                                ///< In those.
};

}  // namespace embsim
