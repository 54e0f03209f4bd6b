#include "traces/xxh3.h"

#include <xxhash.h>

// Where the library was built with it, this header's functions choose the widest vectors.
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

namespace embsim {

Xxh3::Xxh3() : state_(XXH3_createState(), XXH3_freeState) { XXH3_64bits_reset(state_.get()); }

void Xxh3::add_bytes(const void* data, std::size_t size) {
  XXH3_64bits_update(state_.get(), data, size);
}

std::uint64_t Xxh3::value() const { return XXH3_64bits_digest(state_.get()); }

}  // namespace embsim
