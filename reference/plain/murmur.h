#pragma once

#include <cstdint>

namespace embsim::plain {

/// The last step of MurmurHash3's 64-bit hashes.
inline std::uint64_t murmur_finaliser(std::uint64_t hash) {
  hash ^= hash >> 33;
  hash *= 0xff51afd7ed558ccd;
  hash ^= hash >> 33;
  hash *= 0xc4ceb9fe1a85ec53;
  return hash ^ hash >> 33;
}

}  // namespace embsim::plain
