#pragma once

#include <deque>
#include <mutex>

#include "core/event.h"
#include "embsim/train_pipeline.h"
#include "runtime/pipeline/schedule.h"
#include "runtime/sharding/sharded_step.h"

namespace embsim {

/// A lookup's part in the stages, which may call it from several streams. The stages that use its
/// tables take turns, since a schedule leaves the order of one batch's lookup and the next one's
/// prefetch open.
class PipelinedTables {
 public:
  /// Throws if the tables do not suit the schedule.
  PipelinedTables(PipelineLookup lookup, bool late, const Schedule& schedule,
                  const Backend& backend);
  ~PipelinedTables();

  bool is_late() const { return late_; }

  /// Does the lookup's work in a stage, if it has any, for the batch that is in that slot.
  void run(const Stage& stage, Stream& stream, const PipelineBatch& batch, std::size_t slot_number,
           PipelineBatch::Lookup& views);

 private:
  /// What one batch in flight keeps.
  struct Slot {
    explicit Slot(const Backend& on)
        : pooled(on), grad_pooled(on), expanded(on), grad_expanded(on), weight_gradients(on) {}

    Buffer<float> pooled, grad_pooled;      ///< What the tables write and take.
    Buffer<float> expanded, grad_expanded;  ///< Deduplicated output, expanded to every sample.
    Buffer<float> weight_gradients;
    std::optional<BatchContext> context;  ///< Used only if the tables are not sharded.
  };

  void work_on_shards(Role role, Stream& stream, const JaggedView& ids, const Slot& slot,
                      ShardedStep& step) const;
  /// For the tables of one rank, the stages that distribute ids only wait.
  void work_on_module(Role role, Stream& stream, const JaggedView& ids, Slot& slot) const;

  PipelineLookup lookup_;
  bool late_;
  bool trains_;
  bool evaluates_;  ///< Whether the batches only read, even if the tables are in training mode.
  std::deque<Slot> slots_;
  std::deque<ShardedStep> steps_;  ///< By slot. Empty unless the tables are sharded.
  std::mutex turn_;
  std::unique_ptr<Event> last_turn_;  ///< On a GPU, the end of the last stage that took a turn.
};

}  // namespace embsim
