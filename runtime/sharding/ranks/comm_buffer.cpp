#include "runtime/sharding/ranks/comm_buffer.h"

#include <cstring>
#include <utility>

#include "core/portable/half.h"

namespace embsim {
namespace {

struct Fp32 {
  static float encode(float value) { return value; }
  static float decode(float code) { return code; }
};

struct Fp16 {
  static Half encode(float value) { return to_half(std::clamp(value, -kMost, kMost)); }
  static float decode(Half code) { return to_float(code); }

  static constexpr float kMost = 65504;
};

struct Bf16 {
  static BFloat16 encode(float value) { return to_bfloat16(std::clamp(value, -kMost, kMost)); }
  static float decode(BFloat16 code) { return to_float(code); }

  static constexpr float kMost = 0x1.fep127F;
};

/// FBGEMM's HFP8, with 4 bits of exponent and 3 of mantissa. Its exponent has the bias of fp16, so
/// each of its numbers is an fp16 below 1 whose last 7 bits are 0.
struct Fp8 {
  static std::uint8_t encode(float value) {
    const float magnitude = std::fmin(std::fabs(value), kMost);
    const std::uint32_t bits = std::bit_cast<std::uint32_t>(magnitude) - (112U << 23);
    // Floats near 64 are spaced like the subnormals, so the addition does their rounding.
    const std::uint32_t code = magnitude < 0x1p-14F ? std::bit_cast<std::uint32_t>(magnitude + 64) -
                                                          std::bit_cast<std::uint32_t>(64.0F)
                                                    : (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
    return static_cast<std::uint8_t>(std::signbit(value) ? code | 0x80 : code);
  }
  static float decode(std::uint8_t code) {
    return to_float(Half{static_cast<std::uint16_t>((code & 0x80) << 8 | (code & 0x7f) << 7)});
  }

  static constexpr float kMost = 0.9375F;
};

template <class Use>
auto with_codec(CommDtype dtype, const Use& use) {
  if (dtype == CommDtype::fp16) return use(Fp16());
  if (dtype == CommDtype::bf16) return use(Bf16());
  return dtype == CommDtype::fp8 ? use(Fp8()) : use(Fp32());
}

std::int64_t bytes_of(const CommBuffer::Run& run) {
  return run.count *
         with_codec(run.dtype, [](auto codec) -> std::int64_t { return sizeof(codec.encode(0)); });
}

void encode(const CommBuffer::Run& run, const float* from, std::byte* to) {
  with_codec(run.dtype, [=, count = run.count](auto codec) {
    for (std::int64_t i = 0; i < count; ++i) {
      const auto code = codec.encode(from[i]);
      std::memcpy(to + i * sizeof code, &code, sizeof code);
    }
  });
}

void decode(const CommBuffer::Run& run, const std::byte* from, float* to) {
  with_codec(run.dtype, [=, count = run.count](auto codec) {
    for (std::int64_t i = 0; i < count; ++i) {
      decltype(codec.encode(0)) code{};
      std::memcpy(&code, from + i * sizeof code, sizeof code);
      to[i] = codec.decode(code);
    }
  });
}

}  // namespace

template <class T, class Size>
void CommBuffer::size_by_run(AllToAllBuffer<T>& buffer, int ranks, const Size& size_of_run) const {
  buffer.resize(ranks + 1, [&](int rank) {
    return total_of(std::ranges::equal_range(runs_, rank, {}, &Run::rank), size_of_run);
  });
}

void CommBuffer::allocate(int ranks) { size_by_run(floats_, ranks, &Run::count); }

bool CommBuffer::is_narrow() const {
  return std::ranges::any_of(runs_, [](const Run& run) { return run.dtype != CommDtype::fp32; });
}

std::int64_t CommBuffer::exchange(Communicator& ranks, CommBuffer& received) {
  if (!is_narrow() && !received.is_narrow()) return floats_.exchange(ranks, received.floats_);
  for (CommBuffer* side : {this, &received})
    side->size_by_run(side->encoded_, ranks.ranks(), bytes_of);
  const float* from = data();
  for (std::byte* codes = encoded_[0].data(); const Run& run : runs_)
    encode(run, std::exchange(from, from + run.count), std::exchange(codes, codes + bytes_of(run)));
  const std::int64_t bytes = encoded_.exchange(ranks, received.encoded_);
  float* to = received.data();
  for (const std::byte* codes = received.encoded_[0].data(); const Run& run : received.runs_)
    decode(run, std::exchange(codes, codes + bytes_of(run)), std::exchange(to, to + run.count));
  return bytes;
}

}  // namespace embsim
