#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <list>
#include <map>
#include <mutex>

#include "gpu/ptx/device.h"
#include "gpu/ptx/module.h"

// The files of this folder define the functions of CUDA's runtime library, on the interpreter. A
// program is linked to them in place of libcudart. A function that is missing here fails the link.

namespace embsim::ptx {

/// The GPU that the interpreter claims to be has the sizes of an H100.
inline constexpr std::int64_t kDeviceBytes = std::int64_t{80} << 30;

/// Ends a call of the API with an error code. The message is what `cudaGetErrorString` then gives.
struct Refusal {
  cudaError_t code;
  std::string message;
};

/// The state behind the API.
struct Runtime {
  /// A source file's device code. Its PTX is parsed when it is first needed.
  struct Binary {
    const void* registered;
    std::optional<Module> module{};
  };
  /// A kernel or a variable, which the host knows by the address of a stand-in.
  struct Symbol {
    Binary* binary;
    std::string name;
    int dynamic_shared_limit = kStaticSharedBytes;
  };

  Symbol& symbol(const void* stand_in);
  Module& module_of(const Symbol& symbol);
  Queue& queue(cudaStream_t stream);
  /// Refuses with the fault of earlier work, if there is one. Later work then runs again.
  void report_fault();
  /// Refuses a call that would break a capture.
  void require_no_capture(const char* call) const;

  std::recursive_mutex turn;
  Device device;
  int devices = 1;
  unsigned long long captures_begun = 0;
  std::map<const Graph*, unsigned long long> capture_ids;  ///< The number of each open capture.
  std::list<Binary> binaries;
  std::map<const void*, Symbol> symbols;
  std::map<cudaError_t, const char*> messages;  ///< The latest message of each code.
  std::string unread_fault;                     ///< A fault that the program has not asked about.
};

Runtime& runtime();

/// What CUDA keeps for each host thread.
struct ThreadState {
  int device = 0;
  cudaError_t last_error = cudaSuccess;
  int captures = 0;  ///< The open captures that forbid this thread to allocate or to wait.
  /// If the mode is relaxed, those captures forbid nothing.
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
};

ThreadState& this_thread();

/// Runs the body of an API call under the runtime's lock, and turns what it throws into a code.
cudaError_t api_call(const std::function<void(Runtime&)>& body);

}  // namespace embsim::ptx
