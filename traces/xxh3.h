#pragma once

#include <xxhash.h>

#include <cstdint>
#include <memory>

// If xxHash was built with its dispatcher, this header's functions choose the widest vectors.
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

namespace embsim {

/// xxHash's 64-bit XXH3, of some arrays laid end to end.
class Xxh3 {
 public:
  Xxh3() { XXH3_64bits_reset(state_.get()); }

  template <class... Arrays>
  Xxh3& add(const Arrays&... arrays) {
    (XXH3_64bits_update(state_.get(), arrays.data(), arrays.size() * sizeof(*arrays.data())), ...);
    return *this;
  }
  std::uint64_t value() const { return XXH3_64bits_digest(state_.get()); }

 private:
  std::shared_ptr<XXH3_state_t> state_{XXH3_createState(), XXH3_freeState};
};

}  // namespace embsim
