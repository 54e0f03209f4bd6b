#pragma once

#include <memory>

#include "core/ops/step_state.h"
#include "embsim/backend.h"

namespace embsim {

/// A module's `StepState` in the GPU's memory, where it lies from the first capture of training on.
/// The host never learns of a caller's replays, so it keeps no copy.
class DeviceSteps {
 public:
  DeviceSteps(const Backend& backend, const StepState& start);

  // A graph may have been launched on any stream, so these two first wait for the whole GPU.
  StepState read() const;
  void write(const StepState& state);

  // The functions below queue their work on the stream.

  /// Adds one to the step, which becomes the batch's.
  void count_step(Stream& stream, BatchStep* batch);
  /// Returns where the scalars of the batch's update will be. `step` may be `kOnDevice`.
  const StepScalars* prepare_update(Stream& stream, const Optimizer& optimizer, std::int64_t step,
                                    BatchStep* batch);
  void set_learning_rate(Stream& stream, float learning_rate);
  void set_flushed(Stream& stream);

 private:
  void wait_for_device() const;
  template <class T>
  View<T> view_of(T StepState::*member) const {
    return {&(state_.data()->*member), 1, state_.view().memory()};
  }

  std::unique_ptr<Stream> stream_;  ///< The stream of `read` and `write`.
  Buffer<StepState> state_;
};

}  // namespace embsim
