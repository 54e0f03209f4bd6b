#include "gpu/emulator/fiber.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>
#include <vector>

namespace embsim::emulated {
namespace {

namespace context = boost::context;

constexpr std::size_t kGuardBytes = 64 << 10;
constexpr std::size_t kStackBytes = 192 << 10;
constexpr std::size_t kSlotBytes = kGuardBytes + kStackBytes;

/// Stacks with guard pages, reused newest first so that they stay in the CPU's caches.
struct StackPool {
  StackPool() {
    void* base =
        mmap(nullptr, Fiber::kMaxLive * kSlotBytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (base == MAP_FAILED) throw std::bad_alloc();
    for (int slot = 0; slot < Fiber::kMaxLive; ++slot) {
      idle.push_back(static_cast<char*>(base) + slot * kSlotBytes + kGuardBytes);
      if (mprotect(idle.back(), kStackBytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    }
  }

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

/// Thrown through a suspended body to unwind it.
struct Cancelled {};

}  // namespace

Fiber::~Fiber() {
  if (!other_side_) return;
  cancelled_ = true;
  std::move(other_side_).resume();
}

bool Fiber::resume(const std::function<void()>& body) {
  if (!other_side_) start(body);
  other_side_ = std::move(other_side_).resume();
  return static_cast<bool>(other_side_);
}

void Fiber::yield() {
  other_side_ = std::move(other_side_).resume();
  if (cancelled_) throw Cancelled{};
}

void Fiber::start(const std::function<void()>& body) {
  void* stack = stack_pool().idle.back();
  stack_pool().idle.pop_back();
  other_side_ = {std::allocator_arg, PooledStack{stack}, [this, &body](context::fiber&& caller) {
                   other_side_ = std::move(caller);
                   try {
                     body();
                   } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch)
                     // The frames are unwound, which is all that the destructor asked for.
                   }
                   return std::move(other_side_);
                 }};
}

}  // namespace embsim::emulated
