#pragma once

#include <cstddef>
#include <cstdlib>
#include <vector>

namespace embsim {

inline constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

/// Host memory that starts on a cache line, and asks for huge pages from `huge_from` bytes on. Give
/// it back with `std::free`. Throws an `Error` if the machine does not have that much.
void* allocate_on_huge_pages(std::size_t bytes, std::size_t huge_from = kHugePageBytes / 8);

/// The allocator of `HugeVector`.
template <class T>
struct HugePageAllocator {
  using value_type = T;

  HugePageAllocator() = default;
  template <class Other>
  HugePageAllocator(const HugePageAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    // A job may have such arrays for each of hundreds of tables, so none is rounded up by much.
    return static_cast<T*>(allocate_on_huge_pages(count * sizeof(T), kHugePageBytes));
  }
  void deallocate(T* data, std::size_t /*count*/) { std::free(data); }
  bool operator==(const HugePageAllocator&) const = default;
};

/// A vector for a large array that is read at random, where small pages would cost a third of the
/// time.
template <class T>
using HugeVector = std::vector<T, HugePageAllocator<T>>;

}  // namespace embsim
