#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "core/event.h"
#include "embsim/train_pipeline.h"
#include "runtime/pipeline/schedule.h"

namespace embsim {

/// A lookup's part in the stages, which may call it from several streams. Those that use its tables
/// take turns, since a schedule leaves the order of one batch's lookup and the next one's prefetch
/// open.
class PipelinedTables {
 public:
  /// Throws if the tables do not suit the schedule.
  static std::unique_ptr<PipelinedTables> make(const PipelineLookup& lookup, bool late,
                                               const Schedule& schedule, const Backend& backend);

  PipelinedTables(const PipelinedTables&) = delete;
  PipelinedTables& operator=(const PipelinedTables&) = delete;
  virtual ~PipelinedTables() = default;

  const std::string& input() const { return input_; }
  bool is_late() const { return late_; }

  void run(Role role, Stream& stream, const BackendBatch& ids, std::size_t slot,
           PipelineBatch::Lookup& views);

 protected:
  /// What one stage works on. Outputs and gradients are those of deduplicated ids, if they are.
  struct Call {
    Role role;
    Stream& stream;
    JaggedView ids;
    std::size_t slot;
    View<float> output;
    View<const float> grad_output;
    View<float> weight_gradients;
  };

  /// The output is complete after the stage `gives_output`, and its gradient is needed in
  /// `takes_gradient`.
  PipelinedTables(const PipelineLookup& lookup, bool late, const Schedule& schedule,
                  const Backend& backend, Role gives_output, Role takes_gradient);

  bool trains() const { return trains_; }

  EmbeddingModule& tables_;

 private:
  /// The first two are used only for deduplicated ids.
  struct Room {
    explicit Room(const Backend& backend)
        : pooled(backend),
          grad_pooled(backend),
          output(backend),
          grad_output(backend),
          weight_gradients(backend) {}

    Buffer<float> pooled, grad_pooled, output, grad_output, weight_gradients;
  };

  virtual void work(const Call& call) = 0;
  void work_in_turn(const Call& call);

  std::string input_;
  bool late_;
  bool trains_;
  bool wants_weight_gradients_;
  Role gives_output_, takes_gradient_;
  std::deque<Room> rooms_;  ///< By slot.
  std::mutex turn_;
  std::unique_ptr<Event> last_turn_;  ///< On a GPU.
};

}  // namespace embsim
