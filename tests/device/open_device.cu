#include "gpu/backends.h"
#include "gpu/kernels/platform.h"
#include "tests/device/steps.h"
#include "tests/gpu/intrinsics.h"

namespace embsim::device {

Device open_device() {
#ifdef __CUDACC__
  if (const std::string why = cuda::why_unavailable(); !why.empty()) {
    throw Error("cuda", why, "run this on a host with an NVIDIA GPU, Ampere or later");
  }
  return {cuda::backend(), cuda::device_name(), cuda::wrong_intrinsics, false};
#else
  return {emulated::backend(), "the emulator", emulated::wrong_intrinsics, true};
#endif
}

}  // namespace embsim::device
