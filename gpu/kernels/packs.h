#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "gpu/kernels/platform.h"

// A pack is the part of a row that one lane moves with one instruction: up to 16 bytes.

namespace embsim::EMBSIM_GPU {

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

/// Holds the bits as loaded, so that a load is not waited for until they are unpacked.
template <class Stored, int kCount>
struct Pack {
  __device__ static Pack load(const Stored* from) {
    return {__ldg(reinterpret_cast<const Word<sizeof(Stored) * kCount>*>(from))};
  }

  __device__ Floats<kCount> unpack() const {
    Stored stored[kCount];
    memcpy(stored, &word, sizeof(word));
    Floats<kCount> floats;
#pragma unroll
    for (int i = 0; i < kCount; ++i) floats.values[i] = widen(stored[i]);
    return floats;
  }

  Word<sizeof(Stored) * kCount> word;
};

/// An output array of any float type.
class Output {
 public:
  explicit Output(AnyView view) : data_(view.data()), dtype_(view.dtype()) {}
  __device__ Output(void* data, DType dtype) : data_(data), dtype_(dtype) {}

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
        Stores word;
        memcpy(&word, narrowed, sizeof(word));
        *reinterpret_cast<Stores*>(to + first) = word;
      } else {
#pragma unroll
        for (int i = 0; i < kStep; ++i) to[first + i] = narrowed[i];
      }
    }
  }

  void* data_;
  DType dtype_;
};

/// The most elements in a pack, out of 8, 4 and 1, that a table's width and address allow.
inline int pack_size(const void* weights, int dim, DType dtype) {
  for (int count = 16 / size_of(dtype); count >= 4; count /= 2) {
    const std::uintptr_t bytes = static_cast<std::uintptr_t>(count) * size_of(dtype);
    if (dim % count == 0 && reinterpret_cast<std::uintptr_t>(weights) % bytes == 0) return count;
  }
  return 1;
}

/// Returns `choose(Pack<Stored, kCount>())` for the given type and pack size.
template <class Choose>
auto with_pack(DType dtype, int count, const Choose& choose) {
  const auto with_count = [&]<class Stored>(Stored) {
    if (count == 1) return choose(Pack<Stored, 1>());
    if (count == 4) return choose(Pack<Stored, 4>());
    return choose(Pack<Stored, 16 / sizeof(Stored)>());
  };
  if (dtype == DType::fp16) return with_count(Half());
  if (dtype == DType::bf16) return with_count(BFloat16());
  return with_count(float());
}

}  // namespace embsim::EMBSIM_GPU
