#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "core/async_stream.h"
#include "core/portable/launcher.h"
#include "gpu/kernels/devices.h"
#include "gpu/kernels/warp.h"

namespace embsim::EMBSIM_GPU {

/// Runs a step at each position, with one thread for each.
template <class Step>
EMBSIM_KERNEL for_each_kernel(std::int64_t count, Step step) {
  if (thread_in_grid() < count) step(thread_in_grid());
}

/// Runs a step on each wanted row. Each thread looks its own row up, and then its warp works on the
/// wanted rows one after another, with its lanes sharing the columns.
template <class Step>
EMBSIM_KERNEL for_each_row_kernel(std::int64_t count, Step step) {
  __shared__ decltype(step.look_up(0)) rows[kBlockThreads];
  const std::int64_t i = thread_in_grid();
  const bool wanted = i < count && step.wanted(i);
  if (wanted) rows[threadIdx.x] = step.look_up(i);
  __syncwarp();
  for (unsigned left = __ballot_sync(kWholeWarp, wanted); left != 0; left &= left - 1) {
    rows[threadIdx.x - lane_in_warp() + __ffs(left) - 1].write(Warp{});
  }
}

/// Counts the positions at which a step is true, with one thread for each and one atomic a block.
template <class Step>
EMBSIM_KERNEL count_kernel(std::int64_t count, Step step, unsigned long long* total) {
  count_over_block(total, thread_in_grid() < count && step(thread_in_grid()));
}

/// Notes a fault wherever a step is false, with one thread for each position.
template <class Step>
EMBSIM_KERNEL require_kernel(std::int64_t count, Step step, FaultLog faults) {
  const std::int64_t i = thread_in_grid();
  if (i < count && !step(i)) faults.note(Step::kFault, i);
}

class EventPool;
class Staging;

/// A CUDA stream, with the primitives that core/portable/launcher.h asks for.
class GpuStream final : public AsyncStream {
 public:
  /// The stream as a call of CUDA takes it. The stream's GPU is current while this object lasts.
  struct Handle {
    operator cudaStream_t() const { return stream; }

    cudaStream_t stream;
    OnDevice on_device;
  };

  GpuStream(const Backend& backend, const StreamOptions& options);
  ~GpuStream() override;

  Handle handle();
  FaultLog faults() const { return {fault_.data()}; }

  /// Launches a kernel on `blocks` blocks of `kBlockThreads` threads.
  template <class Kernel, class... Args>
  void launch(const char* name, Kernel kernel, std::int64_t blocks, const Args&... args) {
    may_have_new_fault_ = true;
    launch_kernel(handle(), name, kernel, grid_of(blocks, name), kBlockThreads, args...);
  }

  /// Launches a kernel on enough blocks for `threads` threads.
  template <class Kernel, class... Args>
  void launch_threads(const char* name, Kernel kernel, std::int64_t threads, const Args&... args) {
    launch(name, kernel, ceil_div<std::int64_t>(threads, kBlockThreads), args...);
  }

  template <class Step>
  void for_each(std::int64_t n, const Step& step, int /*weight*/ = 1) {
    launch_threads("for_each", for_each_kernel<Step>, n, n, step);
  }

  template <class Step>
  void for_each_row(std::int64_t n, const Step& step) {
    launch_threads("for_each_row", for_each_row_kernel<Step>, n, n, step);
  }

  template <class Step>
  void count(std::int64_t n, const Step& step, View<std::int64_t> total) {
    launch_threads("count", count_kernel<Step>, n, n, step,
                   reinterpret_cast<unsigned long long*>(total.data()));
  }

  template <class Step>
  void require(std::int64_t n, const Step& step) {
    launch_threads("require", require_kernel<Step>, n, n, step, faults());
  }

  // The sort and the scan call CUB, in device_wide.cu. The emulator has stand-ins for them.

  /// Sorts stably by the low `bits` of int32 or int64 keys.
  template <class Key>
  void sort_pairs(std::type_identity_t<View<const Key>> keys, View<const std::int32_t> values,
                  View<Key> keys_out, View<std::int32_t> values_out, int bits);
  void inclusive_max(View<std::int32_t> values);

  void synchronize() override;
  double time(const std::function<void()>& work) override;
  void wait_for_device() override;

  // Events are in events.cu.
  std::unique_ptr<Event> record_event(bool is_checked);
  std::unique_ptr<Event> record_checked_event() override;

  // Captures are in capture.cu.
  std::function<void()> capture(const std::function<void()>& work) override;
  std::uint64_t capture_id() const override;
  void outside_capture(const std::function<void()>& work) override;
  const void* upload_for_graph(View<const std::byte> bytes) override;
  /// Throws if a capture is under way, with the reason why `what` cannot be part of it.
  void refuse_capture(const char* what, const char* why) const;

 private:
  void clear_fault();
  static dim3 grid_of(std::int64_t blocks, const char* kernel);
  void do_copy(View<const std::byte> from, View<std::byte> to) override;
  void do_fill(View<std::byte> target, std::uint8_t byte) override;

  int device_;
  /// The stream, unless it is the caller's.
  std::unique_ptr<std::remove_pointer_t<cudaStream_t>, cudaError_t (*)(cudaStream_t)> owned_;
  cudaStream_t handle_;
  HeldMemory held_;  ///< The memory that the caller's own graphs may use.
  Buffer<FaultCode> fault_;
  bool may_have_new_fault_ = false;  ///< Whether a kernel follows the last checked event.
  Buffer<std::byte> cub_scratch_;
  std::shared_ptr<EventPool> events_;
  std::unique_ptr<Staging> staging_;
  std::unique_ptr<Stream> side_;  ///< The stream of `upload_for_graph`, from its first call on.
};

/// Marks the present point of a stream's queue.
std::unique_ptr<Event> record_event(Stream& stream);

}  // namespace embsim::EMBSIM_GPU
