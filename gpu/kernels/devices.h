#pragma once

#include <memory>
#include <set>

#include "embsim/backend.h"
#include "gpu/kernels/platform.h"

// Each GPU has a `Backend` of its own, whose buffers and streams lie on that GPU. A stream belongs
// to one of those, so whatever is allocated for a stream lands on the stream's GPU.

namespace embsim::EMBSIM_GPU {

/// Makes a GPU the calling thread's current one, until this object ends.
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) {
    check_status(cudaGetDevice(&before_), "finding the current GPU");
    if (before_ != device_) check_status(cudaSetDevice(device_), "choosing a GPU");
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (before_ != device_) cudaSetDevice(before_);
  }

 private:
  int device_;
  int before_ = 0;
};

/// The backend of the GPU on which `backend` puts a stream with these options. Throws if there is
/// no such GPU.
const Backend& backend_for(const Backend& backend, const StreamOptions& options);

/// The index of the GPU on which a backend allocates now.
int device_of(const Backend& backend);

/// Keeps the memory of buffers allocated, even after those buffers have grown or ended. A graph
/// needs this, since its kernels go on using the addresses that they were captured with.
class HeldMemory {
 public:
  /// Holds the memory of every buffer that exists now.
  void hold_all();

 private:
  std::set<std::shared_ptr<void>> held_;
  std::int64_t allocations_seen_ = 0;
};

}  // namespace embsim::EMBSIM_GPU
