#include <algorithm>
#include <cmath>

#include "gpu/ptx/instructions/floats.h"

// Instructions on several narrow numbers in one register, as kernels on quantised rows use them:
// dot products of bytes, pairs of 16-bit integers, and conversions of pairs of 8-bit floats.

namespace embsim::ptx {
namespace {

/// Number `k` of the integers of so many bits that a word holds.
std::int64_t element(Word word, int k, int bits, bool is_signed) {
  const Word top = word << (64 - (k + 1) * bits);
  return is_signed ? static_cast<std::int64_t>(top) >> (64 - bits)
                   : static_cast<std::int64_t>(top >> (64 - bits));
}

/// `dp4a` multiplies four bytes by four, and `dp2a` two halfwords by two of the bytes.
void decode_dot_product(Decoder& decoder) {
  const auto dot = [](Word a, Word b, Word sum, int terms, int first, bool a_signed,
                      bool b_signed) {
    for (int k = 0; k < terms; ++k) {
      sum += element(a, k, 32 / terms, a_signed) * element(b, first + k, 8, b_signed);
    }
    return sum;
  };
  const int terms = decoder.name() == "dp4a" ? 4 : 2;
  const int first = terms == 2 ? 2 * decoder.require_one({"lo", "hi"}) : 0;
  decoder.emit(lanewise(dot), {decoder.output()},
               {decoder.input(1), decoder.input(2), decoder.input(3), decoder.constant(terms),
                decoder.constant(first), decoder.constant(decoder.type(0).is_signed()),
                decoder.constant(decoder.type(1).is_signed())});
}

void decode_integer_pair(Decoder& decoder, bool is_signed) {
  constexpr std::array<std::string_view, 3> kNames{"add", "min", "max"};
  const auto* name = std::ranges::find(kNames, decoder.name());
  if (name == kNames.end()) decoder.refuse();
  const auto both = [](Word a, Word b, int operation, bool has_sign, bool rectifies) {
    Word pair = 0;
    for (int k = 0; k < 2; ++k) {
      const std::int64_t x = element(a, k, 16, has_sign), y = element(b, k, 16, has_sign);
      const std::int64_t result = std::array{x + y, std::min(x, y), std::max(x, y)}[operation];
      pair |= (rectifies && result < 0 ? 0 : result & 0xffff) << 16 * k;
    }
    return pair;
  };
  decoder.emit(lanewise(both), {decoder.output()},
               {decoder.input(1), decoder.input(2), decoder.constant(name - kNames.begin()),
                decoder.constant(is_signed), decoder.constant(decoder.take("relu"))});
}

/// An e5m2 is the upper byte of an fp16. An e4m3 has no infinity, and one NaN of each sign.
double widen_byte(std::uint8_t bits, bool is_e5m2) {
  if (is_e5m2) return widen_half(Word{bits} << 8, false);
  if ((bits & 0x7f) == 0x7f) return std::nan("");
  return widen_half(Word{bits & 0x80U} << 8 | Word{bits & 0x7fU} << 7, false) * 256;
}

/// Rounds to the nearest finite 8-bit float.
Word narrow_to_byte(double value, bool is_e5m2) {
  if (std::isnan(value)) return 0x7f;
  const int fraction_bits = is_e5m2 ? 2 : 3, least_exponent = is_e5m2 ? -14 : -6;
  const double size = std::min(std::abs(value), is_e5m2 ? 57344.0 : 448.0);
  const int exponent = std::max(std::ilogb(size), least_exponent);
  const auto steps = static_cast<Word>(std::nearbyint(std::ldexp(size, fraction_bits - exponent)));
  return (std::signbit(value) ? 0x80 : 0) +
         (static_cast<Word>(exponent - least_exponent) << fraction_bits) + steps;
}

/// Only the conversions to 8 bits have `.satfinite`.
void decode_float_pair(Decoder& decoder, bool is_e5m2) {
  const Type other = decoder.type();
  const Slot format = decoder.constant(is_e5m2);
  FloatModifiers modifiers(decoder);
  std::vector<Slot> parts;
  if (!decoder.take("satfinite")) {
    const auto widen = lanewise([](Word pair, int shift, bool e5m2) {
      return widen_byte(static_cast<std::uint8_t>(pair >> shift), e5m2);
    });
    for (const int shift : {0, 8}) {
      const Slot wide = decoder.compute(widen, {decoder.input(1), decoder.constant(shift), format});
      parts.push_back(modifiers.finish(wide, other));
    }
    return modifiers.store(parts);
  }
  const Handler narrow =
      other == kFloat ? lanewise([](float a, bool e5m2) { return narrow_to_byte(a, e5m2); })
                      : lanewise([](double a, bool e5m2) { return narrow_to_byte(a, e5m2); });
  for (int part = 0; part < 2; ++part) {
    // Of two operands, the last is the lower.
    const Slot value =
        modifiers.read(decoder.input(other == kFloat ? 2 - part : 1, other), other, part);
    parts.push_back(decoder.compute(
        narrow, {modifiers.finish(value, other == kFloat ? kFloat : kDouble), format}));
  }
  decoder.emit(lanewise([](Word low, Word high) { return high << 8 | low; }), {decoder.output()},
               parts);
}

}  // namespace

bool decode_packed(Decoder& decoder) {
  if (decoder.name() == "dp4a" || decoder.name() == "dp2a") {
    decode_dot_product(decoder);
  } else if (const int sign = decoder.take_one({"u16x2", "s16x2"}); sign >= 0) {
    decode_integer_pair(decoder, sign == 1);
  } else if (const int format = decoder.take_one({"e4m3x2", "e5m2x2"}); format >= 0) {
    if (decoder.name() != "cvt") decoder.refuse();
    decode_float_pair(decoder, format == 1);
  } else {
    return false;
  }
  return true;
}

}  // namespace embsim::ptx
