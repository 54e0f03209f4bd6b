#include <span>

#include "gpu/ptx/cudart/runtime.h"

// The API's kernels and variables, and the calls that nvcc generates to register and launch them.

using namespace embsim::ptx;

namespace {

/// What stands between `<<<` and `>>>`.
struct Configuration {
  dim3 grid, block;
  std::size_t shared_bytes;
  cudaStream_t stream;
};

thread_local std::vector<Configuration> configurations;

void add_symbol(void** binary, const void* stand_in, const char* name) {
  api_call([&](Runtime& state) {
    state.symbols[stand_in] = {reinterpret_cast<Runtime::Binary*>(binary), name};
  });
}

/// Calls `copy` with the address of a byte of a `__device__` or `__constant__` variable.
template <class Copy>
cudaError_t with_variable(const void* variable, std::size_t offset, const Copy& copy) {
  void* first = nullptr;
  const cudaError_t status = cudaGetSymbolAddress(&first, variable);
  return status == cudaSuccess ? copy(static_cast<std::byte*>(first) + offset) : status;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are in another style.

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  return api_call([&](Runtime& state) {
    const Runtime::Symbol& symbol = state.symbol(function);
    Queue& queue = state.queue(stream);
    if (queue.device != this_thread().device) {
      throw Refusal{cudaErrorInvalidResourceHandle, "the stream is not on the current device"};
    }
    KernelCall call{&state.module_of(symbol).kernel(symbol.name),
                    {grid.x, grid.y, grid.z},
                    {block.x, block.y, block.z},
                    static_cast<std::int64_t>(shared_bytes)};
    if (const auto refusal = why_unlaunchable(call, symbol.dynamic_shared_limit)) {
      throw Refusal{cudaErrorInvalidConfiguration, refusal->what()};
    }
    for (const Variable& parameter : call.kernel->parameters) {
      const auto* first = static_cast<const std::byte*>(*arguments++);
      call.arguments.emplace_back(first, first + parameter.bytes);
    }
    state.device.launch(queue, std::move(call));
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  for (const cudaLaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    if (attribute.id != cudaLaunchAttributeCooperative &&
        attribute.id != cudaLaunchAttributeClusterDimension) {
      continue;
    }
    return api_call([](Runtime& /*state*/) {
      throw embsim::Error("cudaLaunchKernelEx", "the interpreter lacks clusters and grid syncs");
    });
  }
  return cudaLaunchKernel(function, config->gridDim, config->blockDim, arguments,
                          config->dynamicSmemBytes, config->stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void* /*function*/, dim3 /*grid*/, dim3 /*block*/,
                                        void** /*arguments*/, std::size_t /*shared_bytes*/,
                                        cudaStream_t /*stream*/) {
  return api_call([](Runtime& /*state*/) {
    throw embsim::Error("cudaLaunchCooperativeKernel", "the interpreter lacks grid syncs");
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return api_call([&](Runtime& state) {
    const Runtime::Symbol& symbol = state.symbol(function);
    Module& module = state.module_of(symbol);
    const Kernel& kernel = module.kernel(symbol.name);
    *attributes = {};
    attributes->ptxVersion = attributes->binaryVersion = module.syntax().target;
    attributes->maxThreadsPerBlock = static_cast<int>(kernel.most_threads);
    attributes->sharedSizeBytes = static_shared_bytes(kernel);
    attributes->maxDynamicSharedSizeBytes = symbol.dynamic_shared_limit;
  });
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return api_call([&](Runtime& state) {
    if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
      state.symbol(function).dynamic_shared_limit = value;
    }
  });
}

/// PTX does not say how many registers a kernel will have, so this gives what every kernel reaches.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* /*function*/,
                                                                   int /*threads*/,
                                                                   std::size_t /*shared_bytes*/,
                                                                   unsigned /*flags*/) {
  *blocks = 1;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function,
                                                          int threads, std::size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads,
                                                                shared_bytes, 0);
}

/// The interpreter has no caches, so only the kernel is checked.
cudaError_t cudaFuncSetCacheConfig(const void* function, cudaFuncCache /*preference*/) {
  return api_call([&](Runtime& state) { state.symbol(function); });
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* variable) {
  return api_call([&](Runtime& state) {
    const Runtime::Symbol& symbol = state.symbol(variable);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    *pointer = reinterpret_cast<void*>(state.module_of(symbol).address_of(symbol.name));
  });
}

cudaError_t cudaMemcpyToSymbolAsync(const void* variable, const void* from, std::size_t bytes,
                                    std::size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return with_variable(variable, offset,
                       [&](void* to) { return cudaMemcpyAsync(to, from, bytes, kind, stream); });
}

cudaError_t cudaMemcpyToSymbol(const void* variable, const void* from, std::size_t bytes,
                               std::size_t offset, cudaMemcpyKind kind) {
  return with_variable(variable, offset,
                       [&](void* to) { return cudaMemcpy(to, from, bytes, kind); });
}

cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* variable, std::size_t bytes,
                                      std::size_t offset, cudaMemcpyKind kind,
                                      cudaStream_t stream) {
  return with_variable(variable, offset,
                       [&](void* from) { return cudaMemcpyAsync(to, from, bytes, kind, stream); });
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* variable, std::size_t bytes,
                                 std::size_t offset, cudaMemcpyKind kind) {
  return with_variable(variable, offset,
                       [&](void* from) { return cudaMemcpy(to, from, bytes, kind); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

extern "C" {

void** __cudaRegisterFatBinary(void* registered) {
  const std::lock_guard turn(runtime().turn);
  return reinterpret_cast<void**>(&runtime().binaries.emplace_back(registered));
}

void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}
void __cudaUnregisterFatBinary(void** /*binary*/) {}
char __cudaInitModule(void** /*binary*/) { return 1; }

// nvcc passes these two more arguments, which say nothing that the PTX does not.
void __cudaRegisterFunction(void** binary, const char* stand_in, char* /*alias*/,
                            const char* name) {
  add_symbol(binary, stand_in, name);
}
void __cudaRegisterVar(void** binary, char* stand_in, char* /*alias*/, const char* name) {
  add_symbol(binary, stand_in, name);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                     cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                       cudaStream_t* stream) {
  const Configuration last = configurations.back();
  configurations.pop_back();
  std::tie(*grid, *block, *shared_bytes, *stream) =
      std::tie(last.grid, last.block, last.shared_bytes, last.stream);
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** handle, const void* function) {
  *handle = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments,
                               std::size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(handle, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"
