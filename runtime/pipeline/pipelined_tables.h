#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/event.h"
#include "embsim/train_pipeline.h"
#include "runtime/pipeline/schedule.h"

namespace embsim {

/// A lookup's part in the stages, which may call it from several streams. They take turns, since a
/// schedule leaves the order of one batch's lookup and the next one's prefetch open.
class PipelinedTables {
 public:
  /// What it keeps for one batch. The first two are used only for deduplicated ids.
  struct Room {
    explicit Room(const Backend& backend)
        : pooled(backend),
          grad_pooled(backend),
          output(backend),
          grad_output(backend),
          weight_gradients(backend) {}

    Buffer<float> pooled, grad_pooled, output, grad_output, weight_gradients;
  };

  /// Throws if the tables' cache does not suit the schedule.
  PipelinedTables(PipelineLookup lookup, bool late, const Schedule& schedule);
  ~PipelinedTables() { lookup_.tables->release_all(); }

  const std::string& input() const { return lookup_.input; }
  bool is_late() const { return late_; }

  void prefetch(Stream& stream, const BackendBatch& ids);
  /// If `ahead`, the batch before may still await its update.
  PipelineBatch::Lookup look_up(Stream& stream, const BackendBatch& ids, bool ahead, Room& room);
  void update(Stream& stream, const BackendBatch& ids, Room& room);

 private:
  template <class Call>
  void take_turn(Stream& stream, const Call& call);

  PipelineLookup lookup_;
  bool late_;
  std::vector<int> dims_;  ///< By feature.
  std::mutex turn_;
  std::unique_ptr<Event> last_turn_;  ///< On a GPU.
};

}  // namespace embsim
