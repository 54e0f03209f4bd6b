#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "core/workspaces.h"
#include "embsim/backend.h"
#include "gpu/kernels/device_wide.h"
#include "gpu/kernels/threads.h"

namespace embsim::EMBSIM_GPU {

template <class Step>
EMBSIM_KERNEL for_each_kernel(std::int64_t count, Step step) {
  if (thread_in_grid() < count) step(thread_in_grid());
}

/// A CUDA stream, with the primitives that core/portable/ asks for.
class GpuStream final : public Stream {
 public:
  GpuStream(const Backend& backend, const StreamOptions& options);

  cudaStream_t handle() const { return handle_.get(); }
  FaultLog faults() const { return {fault_.data()}; }

  template <class Workspace>
  Workspace& workspace() {
    return workspaces_.get<Workspace>(backend());
  }

  /// Launches `blocks` of `kBlockThreads`.
  template <class Kernel, class... Args>
  void launch(const char* name, Kernel kernel, std::int64_t blocks, const Args&... args) {
    launch_kernel(handle(), name, kernel, grid_of(blocks, name), kBlockThreads, args...);
  }

  /// Launches at least `threads`.
  template <class Kernel, class... Args>
  void launch_threads(const char* name, Kernel kernel, std::int64_t threads, const Args&... args) {
    launch(name, kernel, ceil_div<std::int64_t>(threads, kBlockThreads), args...);
  }

  template <class Step>
  void for_each(std::int64_t count, const Step& step) {
    launch_threads("for_each", for_each_kernel<Step>, count, count, step);
  }

  void require_ids(View<const LinearId> ids, LinearId max_index);

  template <class Key>
  void sort_pairs(std::type_identity_t<View<const Key>> keys, View<const std::int32_t> values,
                  View<Key> keys_out, View<std::int32_t> values_out, int bits) {
    radix_sort_pairs(handle(), cub_scratch_, keys, values.data(), keys_out.data(),
                     values_out.data(), bits);
  }

  void inclusive_sum(View<std::int32_t> values) {
    scan_inclusive_sum(handle(), cub_scratch_, values);
  }

  void synchronize() override;
  double time(const std::function<void()>& work) override;

 private:
  static dim3 grid_of(std::int64_t blocks, const char* kernel);
  void do_copy(View<const std::byte> from, View<std::byte> to) override;
  void do_fill(View<std::byte> target, std::uint8_t byte) override;

  std::unique_ptr<std::remove_pointer_t<cudaStream_t>, cudaError_t (*)(cudaStream_t)> handle_;
  Buffer<FaultCode> fault_;
  Buffer<std::byte> cub_scratch_;
  Workspaces workspaces_;
};

/// A small array of launch parameters, uploaded only when it differs from the last call's.
template <class T>
class DeviceTable {
 public:
  explicit DeviceTable(const Backend& backend) : device_(backend) {}

  const T* upload(Stream& stream, const std::vector<T>& values) {
    if (values != uploaded_) {
      uploaded_.clear();  // The upload may throw.
      device_.assign(stream, values);
      uploaded_ = values;
    }
    return device_.data();
  }

 private:
  std::vector<T> uploaded_;
  Buffer<T> device_;
};

}  // namespace embsim::EMBSIM_GPU
