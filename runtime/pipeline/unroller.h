#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "runtime/pipeline/schedule.h"

namespace embsim {

/// The point on a stream at which its first `count` operations are done.
struct Mark {
  StreamId stream_id = kHostStream;
  std::int64_t count = 0;
};

/// An entry of the schedule, for one batch. Besides its `awaits`, it follows all that came before
/// it on its own stream and on the host's.
struct Operation {
  const Entry* entry = nullptr;
  std::int64_t batch = 0;
  Mark done{};
  std::vector<Mark> awaits{};
  std::vector<Entry::Await> too_early{};  ///< Waits for what is not yet enqueued.
  /// The operation has its waits but no work, since gradients are still accumulating.
  bool only_waits = false;
};

/// Turns a schedule into the operations that the host enqueues, in order. While the pipeline fills
/// and drains, entries and waits are left out whose batches do not exist. Periods of gradient
/// accumulation count from each fill, and a drain ends the period that is open.
class Unroller {
 public:
  /// Returns false only for a read that finds no batch.
  using Enqueue = std::function<bool(const Operation&)>;

  /// If `bounded`, a read awaits all the work of the batch whose slot it takes.
  Unroller(const Schedule& schedule, bool bounded);

  /// Enqueues a step, with the fill if it is the first, and returns its batch. Once all batches
  /// that were read have had theirs it returns nothing, and the next call reads and fills again.
  std::optional<std::int64_t> advance(const Enqueue& enqueue);
  /// Enqueues the steps of `batches` batches.
  void unroll(std::int64_t batches, const std::function<void(const Operation&)>& enqueue);
  void stop_reading() { end_ = read_; }

 private:
  static constexpr std::int64_t kUnknown = std::numeric_limits<std::int64_t>::max();

  bool is_due(const Entry& entry, std::int64_t batch) const;
  bool only_waits(Role role, std::int64_t batch) const;
  void prepare(const Entry& entry, std::int64_t batch);
  void end_short_period(const Enqueue& enqueue);

  const Schedule& schedule_;
  bool bounded_;
  std::int64_t first_ = 0;  ///< The first batch since the pipeline was last empty.
  std::int64_t read_ = 0;
  std::int64_t end_ = kUnknown;
  std::int64_t step_;
  std::vector<std::int64_t> counts_;                 ///< By stream.
  std::map<std::int64_t, std::vector<Mark>> marks_;  ///< By recent batch, and stage.
  Operation next_;
};

}  // namespace embsim
