#pragma once

#include <cstdint>
#include <type_traits>

namespace embsim {

/// An id as the application wrote it: any 64 bits.
using RawId = std::int64_t;
/// A row of one table. FBGEMM calls these "indices".
using Row = std::int64_t;
/// A row in the one space that all cached tables share.
using LinearId = std::int64_t;
/// Which of the three an array of ids holds. `IdView` and `IdBuffer` keep the kinds apart.
enum class IdKind : std::uint8_t { raw_id, row, linear_id };
/// A place in the cache: ways * set + way.
using CacheLine = std::int32_t;

/// The index of a pruned id. It adds nothing to its bag, but counts in the divisor of a mean.
inline constexpr Row kPruned = -1;
/// The location of an id that is not in the cache.
inline constexpr CacheLine kNotCached = -1;
/// The most columns that a row may have.
inline constexpr int kMaxDim = 4096;

/// The bits of an IEEE binary16 number.
struct Half {
  std::uint16_t bits;
};

/// The upper 16 bits of an IEEE binary32 number.
struct BFloat16 {
  std::uint16_t bits;
};

/// The type of an array's elements.
enum class DType : std::uint8_t { fp32, fp16, bf16, int32, int64, uint8 };

/// How a bag's rows are combined. With `none`, each row is an output of its own.
enum class Pooling : std::uint8_t { sum, mean, none };

/// Whether a type is fp32, fp16 or bf16.
constexpr bool is_float(DType dtype) { return dtype < DType::int32; }

/// The bytes in one element of a type.
constexpr int size_of(DType dtype) {
  if (dtype == DType::int64) return 8;
  if (dtype == DType::uint8) return 1;
  return dtype == DType::fp16 || dtype == DType::bf16 ? 2 : 4;
}

/// The `DType` that stands for the C++ type `T`.
template <class T>
constexpr DType dtype_of() {
  using Bare = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Bare, float>) {
    return DType::fp32;
  } else if constexpr (std::is_same_v<Bare, Half>) {
    return DType::fp16;
  } else if constexpr (std::is_same_v<Bare, BFloat16>) {
    return DType::bf16;
  } else if constexpr (std::is_same_v<Bare, std::uint8_t>) {
    return DType::uint8;
  } else if constexpr (std::is_same_v<Bare, std::int32_t>) {
    return DType::int32;
  } else {
    static_assert(std::is_same_v<Bare, std::int64_t>, "not an element type");
    return DType::int64;
  }
}

}  // namespace embsim
