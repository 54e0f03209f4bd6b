#pragma once

#include <cmath>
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

/// Number `n`, from 0, of the SplitMix64 sequence that a seed and a purpose choose.
inline std::uint64_t draw(std::uint64_t seed, std::uint64_t purpose, std::uint64_t n = 0) {
  constexpr std::uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;
  std::uint64_t z =
      murmur_finaliser(murmur_finaliser(seed + kGoldenGamma) + purpose) + (n + 1) * kGoldenGamma;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

/// A draw's upper 53 bits, as a number in [0, 1).
inline double as_fraction(std::uint64_t drawn) { return std::ldexp(drawn >> 11, -53); }

}  // namespace embsim::plain
