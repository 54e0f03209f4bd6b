#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>

#include "check/draw.h"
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

/// About the most bags and ids that an awkward batch has, and whether its shape is variable.
struct BatchBudget {
  int features;
  std::int64_t bags;
  std::int64_t lookups;
  bool variable;
};

/// The given batch, or else mostly short bags with a few long ones. There may be no bag.
JaggedBatch any_batch(Random& random, Draw& draw, const BatchBudget& budget,
                      const std::function<std::int64_t(int)>& rows_of);

/// A number of size 1/4 to 1 whose sign depends on the column alone. The error bound of a sum grows
/// with its terms' sizes, so a long sum shows a fault only if its terms do not cancel.
float one_sided(Random& random, std::int64_t column);

/// A factor for `one_sided` gradients, with which so many lookups of a row do not overflow fp16.
inline float one_sided_scale(std::int64_t lookups) {
  return 16384 / std::max(16384.0F, static_cast<float>(lookups));
}

/// Turns a small number into one of all 64 bits, always the same. The first few are the extremes.
RawId spread(std::int64_t number);

/// Tables and a batch. The seed and the round choose the width, the type and the pooling in turn.
ForwardInputs any_lookup(Random& random, Draw& draw, bool cached = false);

/// Any optimizer, with those of its settings drawn that apply to it.
Optimizer any_optimizer(Random& random, Draw& draw);

/// Skewed ids in [0, sentinel], with the sentinel itself now and then.
std::vector<LinearId> any_ids(Random& random, std::int64_t count, LinearId sentinel,
                              std::int64_t distinct);

/// Any layout and alignment of quantised rows with so many `bits`.
RowFormat any_format(Random& random, Draw& draw, int bits);
/// The bits of a quantised element, which the seed and the round step through.
int bits_in_turn(const Draw& draw);

}  // namespace embsim
