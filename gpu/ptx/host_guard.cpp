#include <dlfcn.h>
#include <execinfo.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "core/base/text.h"
#include "gpu/ptx/memory.h"

namespace embsim::ptx {
namespace {

const GlobalMemory* guarded = nullptr;
struct sigaction earlier_action {};

/// Prints the function and the line of some code. The line needs a build with `-g`.
void print_frame(const void* code) {
  Dl_info object{};
  if (dladdr(code, &object) == 0) return;
  std::error_code is_the_program;
  auto file = std::filesystem::canonical(object.dli_fname, is_the_program);
  if (is_the_program) file = std::filesystem::canonical("/proc/self/exe", is_the_program);
  setenv("EMBSIM_OBJECT", file.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  const auto offset = static_cast<const char*>(code) - static_cast<const char*>(object.dli_fbase);
  const std::string command =
      fmt::format("addr2line -Cfips -e \"$EMBSIM_OBJECT\" {:#x} >&2", offset);
  if (std::system(command.c_str()) != 0) fmt::print(stderr, "{}+{:#x}\n", file.string(), offset);
}

/// The fault comes from a plain load or store and ends the program, so the handler is free to call
/// what a signal's handler usually must not.
void on_fault(int signal, siginfo_t* fault, void* /*context*/) {
  const auto address = reinterpret_cast<std::uintptr_t>(fault->si_addr);
  if (!guarded->is_device_address(address)) {
    sigaction(signal, &earlier_action, nullptr);  // The access is tried again, and fails there.
    return;
  }
  const Storage* storage = guarded->find(address);
  fmt::print(stderr, "error: host code touches device memory, {}, in:\n",
             storage == nullptr
                 ? guarded->describe_stray(address)
                 : fmt::format("at byte {} of {}", address - storage->address, storage->name));
  // The first two frames are this handler and the kernel's return from it. The third is the access,
  // and the others are the addresses after their calls.
  std::array<void*, 7> frames{};
  const int count = backtrace(frames.data(), frames.size());
  for (int f = 2; f < count; ++f) print_frame(static_cast<char*>(frames[f]) - (f == 2 ? 0 : 1));
  fmt::print(stderr, "hint: copy the memory to the host first\n");
  _exit(1);
}

}  // namespace

void guard_against_host(const GlobalMemory& memory) {
  struct sigaction action {};
  sigaction(SIGSEGV, nullptr, &action);
  if (action.sa_sigaction == on_fault) return;
  guarded = &memory;
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, &earlier_action);
}

}  // namespace embsim::ptx
