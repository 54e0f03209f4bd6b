// One thread does all the work of each of these operators.

#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void count_step(Stream& stream, StepState* state, BatchStep* batch) {
  static_cast<GpuStream&>(stream).for_each(
      1, [=] EMBSIM_DEVICE(std::int64_t /*i*/) { batch->step = ++state->step; });
}

void prepare_update(Stream& stream, const UpdatePreparation& update) {
  static_cast<GpuStream&>(stream).for_each(1, [=] EMBSIM_DEVICE(std::int64_t /*i*/) {
    const bool is_counted = update.step == BatchStep::kOnDevice;
    update.batch->scalars =
        StepScalars::at(update.optimizer, is_counted ? update.batch->step : update.step);
    update.batch->scalars.learning_rate = update.state->learning_rate;
    update.state->is_unflushed = 1;
  });
}

}  // namespace embsim::EMBSIM_GPU
