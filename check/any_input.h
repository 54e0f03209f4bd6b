#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "check/ops/lookup.h"
#include "core/names.h"
#include "embsim/optimizer.h"

// The random inputs that awkward problems are made of.

namespace embsim {

/// Widths of rows on either side of the widths of vectors, warps and blocks.
inline constexpr std::array kWidths{1,  2,  3,  4,   5,   7,   8,   12,  15,  16,  17,   24,  31,
                                    32, 36, 64, 100, 127, 128, 129, 136, 256, 514, 1028, 4096};
inline constexpr std::array kFloatTypes{DType::fp32, DType::fp16, DType::bf16};
inline constexpr std::int64_t kPast32Bits = (std::int64_t{1} << 32) + 77;

template <class Enum>
Enum any_of(Random& random) {
  return static_cast<Enum>(random.below(kNames<Enum>.size()));
}
inline DType any_float_type(Random& random) {
  return kFloatTypes[random.below(kFloatTypes.size())];
}
inline DType any_int_type(Random& random) { return random.pick({DType::int32, DType::int64}); }

/// Numbers from -1 to 1.
std::vector<float> any_floats(Random& random, std::int64_t count);

/// A fixed or `variable` shape with about `most_bags` bags at most, which may have none.
BatchShape any_shape(Random& random, int features, std::int64_t most_bags, bool variable);

/// Mostly short bags with a few long ones, and about `lookups` ids at most.
JaggedBatch any_batch(Random& random, BatchShape shape, std::int64_t lookups,
                      const std::function<std::int64_t(int)>& rows_of);

/// Turns a small number into one of all 64 bits, always the same. The first few are the extremes.
RawId spread(std::int64_t number);

/// Tables and a batch. `seed` and `round` choose the width, the type and the pooling in turn.
ForwardInputs any_lookup(Random& random, std::uint64_t seed, int round, bool cached = false);

/// Any optimizer, with those of its settings drawn that apply to it.
Optimizer any_optimizer(Random& random);

/// Skewed ids in [0, sentinel], with the sentinel itself now and then.
std::vector<LinearId> any_ids(Random& random, std::int64_t count, LinearId sentinel,
                              std::int64_t distinct);

/// Any layout and alignment of quantised rows with so many `bits`.
RowFormat any_format(Random& random, int bits);
/// The bits of a quantised element, which `seed` and `round` step through.
int bits_in_turn(std::uint64_t seed, int round);

}  // namespace embsim
