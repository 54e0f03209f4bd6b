#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>

#include "core/ops/forward_segments.h"
#include "core/portable/cached_rows.h"
#include "gpu/kernels/platform.h"

// A pack is the part of a row of floats that one lane moves with one instruction: up to 16 bytes.

namespace embsim::EMBSIM_GPU {

/// The most bytes that a lane moves with one instruction.
inline constexpr int kChunkBytes = sizeof(uint4);

template <int kBytes>
using Word = std::conditional_t<
    kBytes == 16, uint4,
    std::conditional_t<kBytes == 8, uint2,
                       std::conditional_t<kBytes == 4, std::uint32_t, std::uint16_t>>>;

__device__ inline float widen(float value) { return value; }
__device__ inline float widen(Half value) { return __half2float(__ushort_as_half(value.bits)); }
__device__ inline float widen(BFloat16 value) {
  return __bfloat162float(__ushort_as_bfloat16(value.bits));
}

template <class To>
__device__ To narrow(float value) {
  if constexpr (std::is_same_v<To, Half>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
  } else {
    return value;
  }
}

template <int kCount>
struct Floats {
  float values[kCount];
};

template <int kCount>
__device__ void add_scaled(Floats<kCount>& sum, float scale, const Floats<kCount>& floats) {
#pragma unroll
  for (int c = 0; c < kCount; ++c) sum.values[c] += scale * floats.values[c];
}

/// A row's address with its type in the top bits, so that one shuffle carries both. 0 is no row.
using RowHandle = std::uint64_t;
inline constexpr int kAddressBits = 62;

__device__ inline RowHandle handle_of(StoredRow row) {
  return reinterpret_cast<std::uintptr_t>(row.data) |
         RowHandle{static_cast<std::uint8_t>(row.dtype)} << kAddressBits;
}

template <class Stored>
__device__ const Stored* address_of(RowHandle row) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): only numbers can be shuffled.
  return reinterpret_cast<const Stored*>(row & ((RowHandle{1} << kAddressBits) - 1));
}

__device__ inline StoredRow row_at(RowHandle row) {
  return {const_cast<void*>(address_of<void>(row)), static_cast<DType>(row >> kAddressBits)};
}

/// Stores a value of 2, 4, 8 or 16 bytes with one instruction, at a multiple of its size.
template <class T>
__device__ void store_word(void* to, const T& value) {
  Word<sizeof(T)> word;
  memcpy(&word, &value, sizeof(word));
  *static_cast<Word<sizeof(T)>*>(to) = word;
}

/// Loads a value that `store_word` has stored.
template <class T>
__device__ T load_word_as(const void* from) {
  const Word<sizeof(T)> word = *static_cast<const Word<sizeof(T)>*>(from);
  T value;
  memcpy(&value, &word, sizeof(word));
  return value;
}

template <class Stored, int kCount>
__device__ auto load_word(RowHandle row, int column) {
  return __ldg(
      reinterpret_cast<const Word<sizeof(Stored) * kCount>*>(address_of<Stored>(row) + column));
}

template <class Stored, int kCount>
__device__ Floats<kCount> widen_all(const void* bits) {
  Stored stored[kCount];
  memcpy(stored, bits, sizeof(stored));
  Floats<kCount> floats;
#pragma unroll
  for (int i = 0; i < kCount; ++i) floats.values[i] = widen(stored[i]);
  return floats;
}

/// Holds the bits as loaded, so that a load is not waited for until they are unpacked.
template <class Stored, int kElements>
struct Pack {
  static constexpr int kCount = kElements;

  __device__ static Pack load(RowHandle row, int column) {
    return {load_word<Stored, kCount>(row, column)};
  }
  __device__ Floats<kCount> unpack() const { return widen_all<Stored, kCount>(&word); }

  Word<sizeof(Stored) * kCount> word;
};

/// A pack for a table whose cache lines have another type, so that each row says which it is.
template <int kElements>
struct MixedPack {
  static constexpr int kCount = kElements;

  __device__ static MixedPack load(RowHandle row, int column) {
    MixedPack pack{{}, static_cast<DType>(row >> kAddressBits)};
    if (pack.dtype == DType::fp32) {
      pack.word = load_word<float, kCount>(row, column);
    } else {
      const auto half = load_word<Half, kCount>(row, column);
      memcpy(&pack.word, &half, sizeof(half));
    }
    return pack;
  }
  __device__ Floats<kCount> unpack() const {
    if (dtype == DType::fp32) return widen_all<float, kCount>(&word);
    return dtype == DType::fp16 ? widen_all<Half, kCount>(&word)
                                : widen_all<BFloat16, kCount>(&word);
  }

  Word<sizeof(float) * kCount> word;
  DType dtype;
};

/// An output array of any float type.
class Output {
 public:
  explicit Output(AnyView view) : data_(view.data()), dtype_(view.dtype()) {}

  /// The row that starts at element `at`.
  __device__ StoredRow row(std::int64_t at) const { return row_of(data_, dtype_, at, 1); }

  template <int kCount>
  __device__ void store(std::int64_t at, const Floats<kCount>& floats) const {
    if (dtype_ == DType::fp32) {
      store_as(static_cast<float*>(data_) + at, floats);
    } else if (dtype_ == DType::fp16) {
      store_as(static_cast<Half*>(data_) + at, floats);
    } else {
      store_as(static_cast<BFloat16*>(data_) + at, floats);
    }
  }

 private:
  /// Beside a table of odd width, a row of the output can start anywhere.
  template <class To, int kCount>
  __device__ static void store_as(To* to, const Floats<kCount>& floats) {
    constexpr int kStep = sizeof(To) * kCount > 16 ? kCount / 2 : kCount;
    using Stores = Word<sizeof(To) * kStep>;
    const bool aligned = reinterpret_cast<std::uintptr_t>(to) % sizeof(Stores) == 0;
#pragma unroll
    for (int first = 0; first < kCount; first += kStep) {
      To narrowed[kStep];
#pragma unroll
      for (int i = 0; i < kStep; ++i) narrowed[i] = narrow<To>(floats.values[first + i]);
      if (aligned) {
        store_word(to + first, narrowed);
      } else {
#pragma unroll
        for (int i = 0; i < kStep; ++i) to[first + i] = narrowed[i];
      }
    }
  }

  void* data_;
  DType dtype_;
};

/// Which pack a kernel is compiled for.
struct PackKind {
  std::optional<DType> dtype;  ///< None for a mixed pack.
  int count;

  auto operator<=>(const PackKind&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// The largest pack, of 8, 4 or 1 elements, that a float table's width and address allow.
inline PackKind pack_for(const ForwardSegment& table, const CachedRows& cache) {
  const auto address = reinterpret_cast<std::uintptr_t>(table.weights);
  const bool mixed = cache.exists() && cache.lines.dtype != table.dtype;
  const auto fits = [&](int count) {
    const std::uintptr_t bytes = static_cast<std::uintptr_t>(count) * size_of(table.dtype);
    return (table.dim | table.stride) % count == 0 && address % bytes == 0;
  };
  if (mixed) return {std::nullopt, fits(4) ? 4 : 1};
  return {table.dtype, table.dtype != DType::fp32 && fits(8) ? 8 : fits(4) ? 4 : 1};
}

/// Returns `choose(pack)` for a pack of that kind.
template <class Choose>
auto with_pack(PackKind kind, const Choose& choose) {
  if (!kind.dtype) return kind.count == 1 ? choose(MixedPack<1>()) : choose(MixedPack<4>());
  const auto with_count = [&]<class Stored>(Stored) {
    if (kind.count == 1) return choose(Pack<Stored, 1>());
    if (kind.count == 4) return choose(Pack<Stored, 4>());
    return choose(Pack<Stored, 16 / sizeof(Stored)>());
  };
  if (kind.dtype == DType::fp16) return with_count(Half());
  if (kind.dtype == DType::bf16) return with_count(BFloat16());
  return with_count(float());
}

}  // namespace embsim::EMBSIM_GPU
