#include "gpu/emulator/fiber.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>
#include <vector>

// Present only in programs that are linked with AddressSanitizer.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void**, const void*, std::size_t);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void*, const void**, std::size_t*);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace embsim::emulated {
namespace {

namespace context = boost::context;

constexpr std::size_t kGuardBytes = 64 << 10;
constexpr std::size_t kStackBytes = 192 << 10;
constexpr std::size_t kSlotBytes = kGuardBytes + kStackBytes;

/// Stacks with guard pages, reused newest first so that they stay in the CPU's caches.
struct StackPool {
  StackPool() {
    base = mmap(nullptr, Fiber::kMaxLive * kSlotBytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (base == MAP_FAILED) throw std::bad_alloc();
    for (int slot = 0; slot < Fiber::kMaxLive; ++slot) {
      idle.push_back(static_cast<char*>(base) + slot * kSlotBytes + kGuardBytes);
      if (mprotect(idle.back(), kStackBytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    }
  }

  void* base;
  std::vector<void*> idle;
};

StackPool& stack_pool() {
  static StackPool pool;
  return pool;
}

/// Lends Boost one stack of the pool.
struct PooledStack {
  context::stack_context allocate() const {
    // Staggering the tops keeps the fibers' frames out of each other's cache sets.
    const std::size_t stagger = reinterpret_cast<std::uintptr_t>(stack) / kSlotBytes % 64 * 512;
    context::stack_context result;
    result.size = kStackBytes - stagger;
    result.sp = static_cast<char*>(stack) + result.size;
    return result;
  }
  void deallocate(context::stack_context& /*stack*/) const { stack_pool().idle.push_back(stack); }

  void* stack;
};

/// Announces a visit from the caller's stack to a fiber's, and the return from it.
class Visit {
 public:
  explicit Visit(const void* stack) {
    if (__sanitizer_start_switch_fiber != nullptr) {
      __sanitizer_start_switch_fiber(&saved_, stack, kStackBytes);
    }
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    if (__sanitizer_finish_switch_fiber != nullptr) {
      __sanitizer_finish_switch_fiber(saved_, nullptr, nullptr);
    }
  }

 private:
  void* saved_ = nullptr;
};

/// Thrown through a suspended body to unwind it.
struct Cancelled {};

}  // namespace

Fiber::~Fiber() {
  if (!other_side_) return;
  const Visit visit(stack_);
  cancelled_ = true;
  std::move(other_side_).resume();
}

bool Fiber::resume(const std::function<void()>& body) {
  if (!other_side_) start(body);
  const Visit visit(stack_);
  other_side_ = std::move(other_side_).resume();
  return static_cast<bool>(other_side_);
}

void Fiber::yield() {
  void* sanitizer_state = nullptr;
  leave(&sanitizer_state);
  other_side_ = std::move(other_side_).resume();
  arrive(sanitizer_state);
  if (cancelled_) throw Cancelled{};
}

bool Fiber::is_on_stack(const void* address) {
  const auto base = reinterpret_cast<std::uintptr_t>(stack_pool().base);
  return reinterpret_cast<std::uintptr_t>(address) - base < kMaxLive * kSlotBytes;
}

void Fiber::start(const std::function<void()>& body) {
  stack_ = stack_pool().idle.back();
  stack_pool().idle.pop_back();
  other_side_ = {std::allocator_arg, PooledStack{stack_}, [this, &body](context::fiber&& caller) {
                   arrive(nullptr);
                   other_side_ = std::move(caller);
                   try {
                     body();
                   } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch)
                     // The frames are unwound, which is all that the destructor asked for.
                   }
                   leave(nullptr);
                   return std::move(other_side_);
                 }};
}

void Fiber::leave(void** sanitizer_state) {
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(sanitizer_state, caller_stack_, caller_stack_bytes_);
  }
}

void Fiber::arrive(void* sanitizer_state) {
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(sanitizer_state, &caller_stack_, &caller_stack_bytes_);
  }
}

}  // namespace embsim::emulated
