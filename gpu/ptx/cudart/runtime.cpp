#include "gpu/ptx/cudart/runtime.h"

#include <absl/strings/numbers.h>
#include <unistd.h>

#include <cstdlib>
#include <set>

#include "core/base/fields.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "gpu/ptx/cudart/fatbin.h"

namespace embsim::ptx {
namespace {

std::string message_of(const Error& error) {
  return error.hint().empty() ? error.what() : fmt::format("{} ({})", error.what(), error.hint());
}

[[noreturn]] void stop(const std::string& message, int status) {
  fmt::print(stderr, "error: {}\n", message);
  std::fflush(nullptr);
  _exit(status);
}

template <class Number>
Number setting(const char* variable, Number least) {
  Number value = least;
  const char* text = std::getenv(variable);
  if (text != nullptr && (!absl::SimpleAtoi(text, &value) || value < least)) {
    stop(fmt::format("{}: {} is not a whole number from {} up", variable, in_quotes(text), least),
         2);
  }
  return value;
}

OutputKind counts_file() {
  return OutputKind::starting_with("counts that embsim wrote", "{\n  \"kernels\"");
}

/// A mistake in the counts' path must not cost a whole run.
void require_counts_path() {
  const char* path = std::getenv("EMBSIM_PTX_COUNTS");
  try {
    if (path != nullptr) const PendingFile trial(path, counts_file());
  } catch (const Error& error) {
    stop(fmt::format("EMBSIM_PTX_COUNTS: {} (name a new file, in a folder that exists)",
                     error.what()),
         2);
  }
}

/// A program that never asks about a fault must not pass for right.
void at_exit() {
  Runtime& state = runtime();
  const std::lock_guard turn(state.turn);
  state.device.drain();
  if (const char* path = std::getenv("EMBSIM_PTX_COUNTS")) {
    if (state.device.machine.counts.by_kernel.empty()) {
      fmt::print(stderr,
                 "note: EMBSIM_PTX_COUNTS: no kernel ran; only the cuda backend is counted\n");
    }
    try {
      PendingFile(path, counts_file()).commit(dump(Value::of(state.device.machine.counts)));
    } catch (const Error& error) {
      stop(message_of(error), 2);
    }
  }
  if (state.device.fault) stop(message_of(*state.device.fault), 1);
  if (!state.unread_fault.empty()) stop(state.unread_fault, 1);
}

}  // namespace

Runtime& runtime() {
  // Never destroyed, since the destructors of other statics still free memory and streams.
  static Runtime* const state = [] {
    auto* made = new Runtime;
    made->devices = setting("EMBSIM_PTX_DEVICES", 1);
    made->device.machine.schedule = Random(setting<std::uint64_t>("EMBSIM_PTX_SEED", 0));
    require_counts_path();
    std::atexit(at_exit);
    return made;
  }();
  return *state;
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

cudaError_t api_call(const std::function<void(Runtime&)>& body) {
  Runtime& state = runtime();
  const std::lock_guard turn(state.turn);
  Refusal refusal{};
  try {
    body(state);
    return cudaSuccess;
  } catch (const Refusal& thrown) {
    refusal = thrown;
  } catch (const Error& error) {
    refusal = {cudaErrorInvalidValue, state.unread_fault = message_of(error)};
  }
  static auto* const kept = new std::set<std::string>;  // Callers hold pointers to these.
  state.messages[refusal.code] = kept->insert(refusal.message).first->c_str();
  if (refusal.code != cudaErrorNotReady) this_thread().last_error = refusal.code;
  return refusal.code;
}

Runtime::Symbol& Runtime::symbol(const void* stand_in) {
  const auto found = symbols.find(stand_in);
  if (found == symbols.end()) throw Refusal{cudaErrorInvalidSymbol, "invalid device symbol"};
  return found->second;
}

Module& Runtime::module_of(const Symbol& symbol) {
  Binary& binary = *symbol.binary;
  if (!binary.module) binary.module.emplace(ptx_of(binary.registered), device.machine.memory);
  return *binary.module;
}

Queue& Runtime::queue(cudaStream_t stream) {
  if (stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread) {
    return device.default_queue(this_thread().device);
  }
  Queue* found = device.find(stream);
  if (found == nullptr) throw Refusal{cudaErrorInvalidResourceHandle, "no such stream"};
  return *found;
}

void Runtime::report_fault() {
  if (!device.fault) return;
  device.wait_for_all();
  unread_fault = message_of(*std::exchange(device.fault, std::nullopt));
  throw Refusal{cudaErrorLaunchFailure, unread_fault};
}

void Runtime::require_no_capture(const char* call) const {
  const ThreadState& thread = this_thread();
  if (thread.captures == 0 || thread.capture_mode == cudaStreamCaptureModeRelaxed) return;
  throw Refusal{cudaErrorStreamCaptureUnsupported,
                fmt::format("{} is not permitted while a stream is capturing", call)};
}

Counts count(const std::function<void()>& work) {
  const auto take_counts = [] {
    const std::lock_guard turn(runtime().turn);
    runtime().device.drain();
    return std::exchange(runtime().device.machine.counts, {});
  };
  take_counts();
  work();
  return take_counts();
}

void seed_schedule(std::uint64_t seed) {
  api_call([&](Runtime& state) {
    state.device.drain();
    state.device.machine.schedule = Random(seed);
  });
}

}  // namespace embsim::ptx

using embsim::ptx::runtime;
using embsim::ptx::this_thread;

cudaError_t cudaGetLastError() { return std::exchange(this_thread().last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return this_thread().last_error; }

const char* cudaGetErrorString(cudaError_t error) {
  const std::lock_guard turn(runtime().turn);
  const auto found = runtime().messages.find(error);
  if (found == runtime().messages.end()) return error == cudaSuccess ? "no error" : "unknown error";
  if (found->second == runtime().unread_fault) runtime().unread_fault.clear();
  return found->second;
}

const char* cudaGetErrorName(cudaError_t error) {
  return error == cudaSuccess ? "cudaSuccess" : cudaGetErrorString(error);
}
