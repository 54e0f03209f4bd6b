#include <map>
#include <mutex>

#include "core/names.h"
#include "gpu/backends.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {
namespace {

/// Stands for the index of the calling thread's current GPU.
constexpr int kCurrentDevice = -1;

/// The memory of all buffers. A block is freed once neither this map nor a `HeldMemory` has it.
struct Allocations {
  std::mutex mutex;
  std::map<void*, std::shared_ptr<void>> of_buffers;
  std::int64_t count = 0;  ///< The allocations so far, freed or not.
};

Allocations& allocations() {
  static auto* const all = new Allocations;  // Never destroyed, since buffers may be static too.
  return *all;
}

int device_count() {
  int count = 0;
  check_status(cudaGetDeviceCount(&count), "counting the GPUs");
  return count;
}

class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(int device) : device_(device) {}

  int device() const {
    int index = device_;
    if (index == kCurrentDevice) check_status(cudaGetDevice(&index), "finding the current GPU");
    return index;
  }

  std::string_view name() const override { return name_of(kMemory); }
  Memory memory() const override { return kMemory; }

  std::unique_ptr<Stream> make_stream(const StreamOptions& options) const override {
    return std::make_unique<GpuStream>(*this, options);
  }

  const OperatorTable& operators() const override {
    static constexpr OperatorTable kTable{
        .tbe_forward = EMBSIM_GPU::tbe_forward,
        .tbe_backward = EMBSIM_GPU::tbe_backward,
        .bounds_check_indices = EMBSIM_GPU::bounds_check_indices,
        .linearize_cache_indices = EMBSIM_GPU::linearize_cache_indices,
        .linearize_cache_indices_from_row_idx = EMBSIM_GPU::linearize_cache_indices_from_row_idx,
        .get_unique_indices = EMBSIM_GPU::get_unique_indices,
        .make_lru_directory = EMBSIM_GPU::make_lru_directory,
        .make_lfu_directory = EMBSIM_GPU::make_lfu_directory,
        .make_direct_directory = EMBSIM_GPU::make_direct_directory,
        .move_rows = EMBSIM_GPU::move_rows,
        .quantize_rows = EMBSIM_GPU::quantize_rows,
        .pruned_lookup = EMBSIM_GPU::pruned_lookup,
        .block_bucketize = EMBSIM_GPU::block_bucketize,
        .make_key_index = EMBSIM_GPU::make_key_index,
        .init_rows = EMBSIM_GPU::init_rows,
        .move_records = EMBSIM_GPU::move_records,
        .select_evicted = EMBSIM_GPU::select_evicted,
        .count_rows = EMBSIM_GPU::count_rows,
        .kv_cache_populate = EMBSIM_GPU::kv_cache_populate,
        .list_misses = EMBSIM_GPU::list_misses,
        .use_cached_rows = EMBSIM_GPU::use_cached_rows,
        .drop_cached_rows = EMBSIM_GPU::drop_cached_rows,
        .mch_find = EMBSIM_GPU::mch_find,
        .mch_record = EMBSIM_GPU::mch_record,
        .mch_update = EMBSIM_GPU::mch_update,
        .hash_find = EMBSIM_GPU::hash_find,
        .hash_insert = EMBSIM_GPU::hash_insert,
        .restart_rows = EMBSIM_GPU::restart_rows,
        .prune_rows = EMBSIM_GPU::prune_rows,
        .edit_bags = EMBSIM_GPU::edit_bags,
        .deduplicate_bags = EMBSIM_GPU::deduplicate_bags,
        .expand_pooled = EMBSIM_GPU::expand_pooled,
        .expand_pooled_backward = EMBSIM_GPU::expand_pooled_backward,
        .record_event = EMBSIM_GPU::record_event,
        .count_step = EMBSIM_GPU::count_step,
        .prepare_update = EMBSIM_GPU::prepare_update,
    };
    return kTable;
  }

 private:
  void* allocate(std::size_t bytes, Residence residence) const override {
    const OnDevice on_device(device());
    void* data = nullptr;
    if (residence == Residence::device) {
      check_status(cudaMalloc(&data, bytes), "allocating GPU memory");
    } else {
      // Addresses are unified, so kernels take this pointer as it is.
      check_status(cudaHostAlloc(&data, bytes, cudaHostAllocMapped), "allocating pinned memory");
    }
    // CUDA finds a block's GPU by its address, so freeing needs no current one.
    std::shared_ptr<void> block(data, residence == Residence::device ? cudaFree : cudaFreeHost);
    const std::scoped_lock lock(allocations().mutex);
    ++allocations().count;
    allocations().of_buffers[data] = std::move(block);
    return data;
  }

  void release(void* data, Residence /*residence*/) const noexcept override {
    std::unique_lock lock(allocations().mutex);
    const auto block = allocations().of_buffers.extract(data);
    lock.unlock();  // Freeing the block waits for the GPU, and other threads need not.
  }

  int device_;
};

const GpuBackend& backend_on(int device) {
  static std::mutex mutex;
  static auto* const by_device = new std::map<int, GpuBackend>;  // Backends outlive all buffers.
  const std::scoped_lock lock(mutex);
  return by_device->try_emplace(device, device).first->second;
}

/// The GPU of a caller's stream. CUDA tells it from version 12.8 on; before that it is `assumed`.
int device_of_external([[maybe_unused]] void* stream, int assumed) {
#if !defined(__CUDACC__) || CUDART_VERSION >= 12080
  const OnDevice on_device(assumed);  // CUDA's default streams are those of the current GPU.
  check_status(cudaStreamGetDevice(static_cast<cudaStream_t>(stream), &assumed), "external");
#endif
  return assumed;
}

}  // namespace

const Backend& backend() { return backend_on(kCurrentDevice); }

int device_of(const Backend& backend) { return static_cast<const GpuBackend&>(backend).device(); }

const Backend& backend_for(const Backend& backend, const StreamOptions& options) {
  if (options.device >= device_count()) {
    throw Error("device",
                "is " + std::to_string(options.device) +
                    ", but the last GPU that this process sees is " +
                    std::to_string(device_count() - 1),
                "GPUs are numbered from 0, among those in CUDA_VISIBLE_DEVICES");
  }
  const int wanted = options.device >= 0 ? options.device : device_of(backend);
  if (options.external == nullptr) return backend_on(wanted);
  const int device = device_of_external(options.external, wanted);
  if (options.device >= 0 && device != wanted) {
    throw Error("device",
                "is " + std::to_string(wanted) + ", but the `external` stream is on GPU " +
                    std::to_string(device),
                "leave it out");
  }
  return backend_on(device);
}

void HeldMemory::hold_all() {
  const std::scoped_lock lock(allocations().mutex);
  if (std::exchange(allocations_seen_, allocations().count) == allocations().count) return;
  for (const auto& entry : allocations().of_buffers) held_.insert(entry.second);
}

#ifdef __CUDACC__
/// Loading this kernel shows whether the build has code for the GPU.
EMBSIM_KERNEL do_nothing() {}

const Backend& backend_of_rank(int rank_here) { return backend_on(rank_here % device_count()); }

std::string why_unavailable(int rank_here) {
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status != cudaSuccess) return std::string("no usable GPU: ") + cudaGetErrorString(status);

  // A rank must not load code on another rank's GPU, where its context would take memory.
  if (rank_here >= 0) check_status(cudaSetDevice(rank_here % devices), "choosing a GPU");
  cudaFuncAttributes attributes{};
  const cudaError_t image = cudaFuncGetAttributes(&attributes, do_nothing);
  if (image == cudaSuccess) return {};
  cudaGetLastError();
  return std::string(cudaGetErrorString(image)) + " (see CMAKE_CUDA_ARCHITECTURES)";
}

std::string device_name() {
  cudaDeviceProp properties{};
  check_status(cudaGetDeviceProperties(&properties, device_of(backend())), "naming the GPU");
  return properties.name;
}
#endif

}  // namespace embsim::EMBSIM_GPU
