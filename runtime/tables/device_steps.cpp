#include "runtime/tables/device_steps.h"

#include "core/async_stream.h"
#include "core/ops/operator_table.h"

namespace embsim {

DeviceSteps::DeviceSteps(const Backend& backend, const StepState& start)
    : stream_(backend.make_stream({})), state_(backend) {
  state_.assign(*stream_, {&start, 1});
  stream_->synchronize();
}

void DeviceSteps::wait_for_device() const {
  try {
    AsyncStream::of(*stream_)->wait_for_device();
  } catch (const Error& error) {
    throw error.within("the module's step and learning rate");
  }
}

StepState DeviceSteps::read() const {
  wait_for_device();
  return state_.to_host(*stream_).front();
}

void DeviceSteps::write(const StepState& state) {
  wait_for_device();
  state_.assign(*stream_, {&state, 1});
  stream_->synchronize();
}

void DeviceSteps::count_step(Stream& stream, BatchStep* batch) {
  implementation(stream, &OperatorTable::count_step, "count_step")(stream, state_.data(), batch);
}

const StepScalars* DeviceSteps::prepare_update(Stream& stream, const Optimizer& optimizer,
                                               std::int64_t step, BatchStep* batch) {
  implementation(stream, &OperatorTable::prepare_update, "prepare_update")(
      stream, {state_.data(), batch, optimizer, step});
  return &batch->scalars;
}

void DeviceSteps::set_learning_rate(Stream& stream, float learning_rate) {
  stream.copy({&learning_rate, 1}, view_of(&StepState::learning_rate));
}

void DeviceSteps::set_flushed(Stream& stream) { stream.fill(view_of(&StepState::is_unflushed), 0); }

}  // namespace embsim
