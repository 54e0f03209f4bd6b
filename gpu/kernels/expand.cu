#include "core/portable/expand.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void expand_pooled(Stream& stream, const Expansion& expansion, View<const float> pooled,
                   View<float> output) {
  portable::expand_pooled<GpuStream>(stream, expansion, pooled, output);
}

void expand_pooled_backward(Stream& stream, const Expansion& expansion,
                            View<const float> grad_output, View<float> grad_pooled) {
  portable::expand_pooled_backward<GpuStream>(stream, expansion, grad_output, grad_pooled);
}

}  // namespace embsim::EMBSIM_GPU
