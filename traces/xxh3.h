#pragma once

#include <cstdint>
#include <memory>

struct XXH3_state_s;

namespace embsim {

/// xxHash's 64-bit XXH3, of some arrays laid end to end.
class Xxh3 {
 public:
  Xxh3();

  template <class Array>
  void add(const Array& array) {
    add_bytes(array.data(), array.size() * sizeof(*array.data()));
  }
  std::uint64_t value() const;

 private:
  void add_bytes(const void* data, std::size_t size);

  std::shared_ptr<XXH3_state_s> state_;
};

}  // namespace embsim
