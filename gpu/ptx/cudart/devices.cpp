#include <cstring>

#include "core/base/memory.h"
#include "core/base/text.h"
#include "gpu/ptx/cudart/runtime.h"

// The API's devices and their memory.

using namespace embsim::ptx;

namespace {

constexpr int kSharedBytesOfMultiprocessor = 228 << 10;
constexpr int kL2Bytes = 50 << 20;

void require_device(const Runtime& state, int device) {
  if (device < 0 || device >= state.devices) {
    throw Refusal{cudaErrorInvalidDevice, "invalid device ordinal"};
  }
}

bool is_on_device(const Runtime& state, const void* pointer) {
  return state.device.machine.memory.is_device_address(reinterpret_cast<std::uintptr_t>(pointer));
}

/// Pinned memory may stand for either side of a copy.
void require_direction(const Runtime& state, const void* to, const void* from,
                       cudaMemcpyKind kind) {
  const auto fits = [&](const void* pointer, bool is_said_on_device) {
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    if (is_on_device(state, pointer)) return is_said_on_device;
    return !is_said_on_device || state.device.machine.memory.find(address) != nullptr;
  };
  const bool within = kind == cudaMemcpyDeviceToDevice;
  if (kind != cudaMemcpyDefault && !(fits(to, within || kind == cudaMemcpyHostToDevice) &&
                                     fits(from, within || kind == cudaMemcpyDeviceToHost))) {
    throw embsim::Error("a copy", "its pointers do not lie where its cudaMemcpyKind says");
  }
}

cudaError_t allocate(void** pointer, std::size_t bytes, Placement placement) {
  return api_call([&](Runtime& state) {
    state.require_no_capture("allocating");
    *pointer = nullptr;
    if (bytes == 0) return;
    Machine& machine = state.device.machine;
    guard_against_host(machine.memory);
    const int device = placement == Placement::host ? kEveryDevice : this_thread().device;
    const Storage* storage = machine.memory.allocate(bytes, placement, device);
    if (storage == nullptr) throw Refusal{cudaErrorMemoryAllocation, "out of memory"};
    ++machine.counts.allocations;
    *pointer = reinterpret_cast<void*>(storage->address);  // NOLINT(performance-no-int-to-ptr)
  });
}

void release(Runtime& state, void* pointer) {
  if (!state.device.machine.memory.release(reinterpret_cast<std::uintptr_t>(pointer))) {
    throw embsim::Error("cudaFree", fmt::format("no allocation starts at {}", pointer));
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are in another style.

cudaError_t cudaGetDeviceCount(int* count) {
  return api_call([&](Runtime& state) { *count = state.devices; });
}

cudaError_t cudaGetDevice(int* device) {
  *device = this_thread().device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return api_call([&](Runtime& state) {
    require_device(state, device);
    this_thread().device = device;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return api_call([&](Runtime& state) {
    require_device(state, device);
    *properties = {};
    std::strcpy(properties->name, "PTX interpreter");
    properties->major = 9;
    properties->totalGlobalMem = kDeviceBytes;
    properties->l2CacheSize = kL2Bytes;
    properties->multiProcessorCount = kMultiprocessors;
    properties->warpSize = kLanes;
    properties->maxThreadsPerBlock = 1024;
    properties->maxThreadsPerMultiProcessor = 2048;
    std::ranges::copy(std::array{1024, 1024, 64}, properties->maxThreadsDim);
    std::ranges::copy(std::array{std::numeric_limits<int>::max(), 65535, 65535},
                      properties->maxGridSize);
    properties->sharedMemPerMultiprocessor = kSharedBytesOfMultiprocessor;
    properties->sharedMemPerBlock = kStaticSharedBytes;
    properties->sharedMemPerBlockOptin = kMostSharedBytes;
    properties->canMapHostMemory = properties->unifiedAddressing = 1;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return api_call([&](Runtime& state) {
    require_device(state, device);
    const std::map<cudaDeviceAttr, int> known{
        {cudaDevAttrComputeCapabilityMajor, 9},
        {cudaDevAttrComputeCapabilityMinor, 0},
        {cudaDevAttrL2CacheSize, kL2Bytes},
        {cudaDevAttrMultiProcessorCount, kMultiprocessors},
        {cudaDevAttrWarpSize, kLanes},
        {cudaDevAttrMaxThreadsPerBlock, 1024},
        {cudaDevAttrMaxThreadsPerMultiProcessor, 2048},
        {cudaDevAttrMaxGridDimX, std::numeric_limits<int>::max()},
        {cudaDevAttrMaxGridDimY, 65535},
        {cudaDevAttrMaxGridDimZ, 65535},
        {cudaDevAttrMaxSharedMemoryPerMultiprocessor, kSharedBytesOfMultiprocessor},
        {cudaDevAttrMaxSharedMemoryPerBlock, kStaticSharedBytes},
        {cudaDevAttrMaxSharedMemoryPerBlockOptin, kMostSharedBytes},
        {cudaDevAttrUnifiedAddressing, 1}};
    if (!known.contains(attribute)) {
      throw embsim::Error("cudaDeviceGetAttribute",
                          fmt::format("the interpreter lacks attribute {}", int{attribute}));
    }
    *value = known.at(attribute);
  });
}

cudaError_t cudaDeviceSynchronize() {
  return api_call([](Runtime& state) {
    state.require_no_capture("waiting");
    state.device.wait_for_device(this_thread().device);
    state.report_fault();
  });
}

/// Programs reset the device as they end, so this only waits, and leaves their memory as it is.
cudaError_t cudaDeviceReset() { return cudaDeviceSynchronize(); }

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return api_call([&](Runtime& state) {
    *total = std::min<std::size_t>(kDeviceBytes, embsim::memory_limit());
    *free = *total - std::min<std::size_t>(*total, state.device.machine.memory.bytes_in_use());
  });
}

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return allocate(pointer, bytes, Placement::device);
}

cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  return allocate(pointer, bytes, Placement::host);
}

cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  return allocate(pointer, bytes, Placement::host);
}

cudaError_t cudaMallocManaged(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  return allocate(pointer, bytes, Placement::host);
}

cudaError_t cudaFree(void* pointer) {
  return api_call([&](Runtime& state) {
    if (pointer == nullptr) return;
    state.require_no_capture("freeing");
    ++state.device.machine.counts.syncs;  // CUDA's waits too.
    state.device.wait_for_all();
    release(state, pointer);
  });
}

cudaError_t cudaMallocAsync(void** pointer, std::size_t bytes, cudaStream_t /*stream*/) {
  return cudaMalloc(pointer, bytes);
}

/// The memory goes when the stream gets there, and the host does not wait.
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return api_call([&](Runtime& state) {
    if (pointer == nullptr) return;
    state.require_no_capture("freeing");
    state.device.submit(state.queue(stream),
                        [=, &state](Queue& /*on*/) { release(state, pointer); });
  });
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  cudaPointerAttributes attributes{};
  cudaPointerGetAttributes(&attributes, on_host);
  return api_call([&](Runtime& /*state*/) {
    if (attributes.hostPointer == nullptr)
      throw Refusal{cudaErrorInvalidValue, "the memory is not pinned"};
    *on_device = attributes.devicePointer;
  });
}

cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return api_call([&](Runtime& state) {
    const Storage* storage =
        state.device.machine.memory.find(reinterpret_cast<std::uintptr_t>(pointer));
    *attributes = {};
    attributes->device = cudaInvalidDeviceId;
    if (storage == nullptr) return;
    const bool on_host = storage->placement == Placement::host;
    attributes->type = on_host ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->device = std::max(storage->device, 0);
    attributes->devicePointer = const_cast<void*>(pointer);
    attributes->hostPointer = on_host ? attributes->devicePointer : nullptr;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return api_call([&](Runtime& state) {
    if (bytes == 0) return;
    require_direction(state, to, from, kind);
    Queue& queue = state.queue(stream);
    state.device.copy(queue, to, from, bytes);
    if (queue.was_just_awaited) state.report_fault();
  });
}

/// A copy within the device's memory does not make the host wait.
cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t status = cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  bool waits = false;
  api_call([&](Runtime& state) { waits = !is_on_device(state, to) || !is_on_device(state, from); });
  return status == cudaSuccess && waits ? cudaStreamSynchronize(nullptr) : status;
}

cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t stream) {
  return api_call([&](Runtime& state) {
    if (bytes > 0) state.device.fill(state.queue(stream), to, byte, bytes);
  });
}

cudaError_t cudaMemset(void* to, int byte, std::size_t bytes) {
  return cudaMemsetAsync(to, byte, bytes, nullptr);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
