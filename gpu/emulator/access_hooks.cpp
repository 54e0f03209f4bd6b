#include <functional>

#include "gpu/emulator/memory_access.h"
#include "gpu/emulator/runtime.h"

// The functions that -fsanitize=thread calls. A program with these cannot also have
// ThreadSanitizer's, so it is compiled with that flag but linked without.

// The linker's names for the ends of the program's image.
extern "C" const char __executable_start, _end;

namespace embsim::emulated {
namespace {

/// Where `__shared__` variables and constants live.
bool is_static(const void* address) {
  return std::less_equal<>()(static_cast<const void*>(&__executable_start), address) &&
         std::less<>()(address, static_cast<const void*>(&_end));
}

void observe(const volatile void* target, std::size_t bytes, bool writes, bool atomic,
             const void* code) {
  // The linker may have chosen instrumented copies of the inline functions that the tools call.
  static bool observing = false;
  const ThreadPosition* thread = running_thread();
  if (thread == nullptr || observing) return;
  observing = true;
  if (const void* address = const_cast<const void*>(target); !is_on_fiber_stack(address)) {
    const MemoryAccess access{reinterpret_cast<std::uintptr_t>(address),
                              bytes,
                              writes,
                              atomic,
                              is_device_memory(address),
                              code};
    if (thread->has_arguments && !access.global && !is_static(address)) {
      fail_kernel(writes ? "writes to host memory" : "reads host memory",
                  "pass the kernel a pointer into a Buffer, and stay within it");
    }
    detect_race(*thread, access);
    count_sectors(*thread, access);
  }
  observing = false;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses, readability-*)
#define EMBSIM_OBSERVE(target, bytes, writes, atomic) \
  observe(target, bytes, writes, atomic, __builtin_return_address(0))

#define EMBSIM_PLAIN_HOOKS(kind, bytes)                                                  \
  void __tsan_##kind##read##bytes(void* at) { EMBSIM_OBSERVE(at, bytes, false, false); } \
  void __tsan_##kind##write##bytes(void* at) { EMBSIM_OBSERVE(at, bytes, true, false); }

#define EMBSIM_ATOMIC_HOOKS(bits, T)                                                            \
  T __tsan_atomic##bits##_load(const volatile T* at, int) {                                     \
    EMBSIM_OBSERVE(at, sizeof(T), false, true);                                                 \
    return __atomic_load_n(at, __ATOMIC_SEQ_CST);                                               \
  }                                                                                             \
  T __tsan_atomic##bits##_exchange(volatile T* at, T value, int) {                              \
    EMBSIM_OBSERVE(at, sizeof(T), true, true);                                                  \
    return __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST);                                    \
  }                                                                                             \
  T __tsan_atomic##bits##_fetch_add(volatile T* at, T value, int) {                             \
    EMBSIM_OBSERVE(at, sizeof(T), true, true);                                                  \
    return __atomic_fetch_add(at, value, __ATOMIC_SEQ_CST);                                     \
  }                                                                                             \
  bool __tsan_atomic##bits##_compare_exchange_strong(volatile T* at, T* expected, T value, int, \
                                                     int) {                                     \
    EMBSIM_OBSERVE(at, sizeof(T), true, true);                                                  \
    return __atomic_compare_exchange_n(at, expected, value, false, __ATOMIC_SEQ_CST,            \
                                       __ATOMIC_SEQ_CST);                                       \
  }

extern "C" {
EMBSIM_PLAIN_HOOKS(, 1)
EMBSIM_PLAIN_HOOKS(, 2)
EMBSIM_PLAIN_HOOKS(, 4)
EMBSIM_PLAIN_HOOKS(, 8)
EMBSIM_PLAIN_HOOKS(, 16)
EMBSIM_PLAIN_HOOKS(unaligned_, 2)
EMBSIM_PLAIN_HOOKS(unaligned_, 4)
EMBSIM_PLAIN_HOOKS(unaligned_, 8)
EMBSIM_PLAIN_HOOKS(unaligned_, 16)
EMBSIM_ATOMIC_HOOKS(8, std::uint8_t)
EMBSIM_ATOMIC_HOOKS(32, std::uint32_t)
EMBSIM_ATOMIC_HOOKS(64, std::uint64_t)

void __tsan_read_range(void* at, std::size_t bytes) { EMBSIM_OBSERVE(at, bytes, false, false); }
void __tsan_write_range(void* at, std::size_t bytes) { EMBSIM_OBSERVE(at, bytes, true, false); }

// The rest of the interface concerns host code.
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __tsan_vptr_read(void**) {}
void __tsan_vptr_update(void**, void*) {}
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses, readability-*)

}  // namespace embsim::emulated
