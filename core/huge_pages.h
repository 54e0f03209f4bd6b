#pragma once

#include <cstddef>
#include <cstdlib>
#include <vector>

namespace embsim {

/// Host memory that starts on a cache line, and asks for huge pages unless it is small. Give it
/// back with `std::free`. Throws an `Error` if the machine does not have that much.
void* allocate_on_huge_pages(std::size_t bytes);

template <class T>
struct HugePageAllocator {
  using value_type = T;

  HugePageAllocator() = default;
  template <class Other>
  HugePageAllocator(const HugePageAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    return static_cast<T*>(allocate_on_huge_pages(count * sizeof(T)));
  }
  void deallocate(T* data, std::size_t /*count*/) { std::free(data); }
  bool operator==(const HugePageAllocator&) const = default;
};

/// For a large array that is read at random, where small pages would cost a third of the time.
template <class T>
using HugeVector = std::vector<T, HugePageAllocator<T>>;

}  // namespace embsim
