#include <algorithm>
#include <cmath>

#include "core/portable/half.h"
#include "gpu/ptx/instructions/floats.h"

// `cvt`, between any two of the integer and float types.

namespace embsim::ptx {
namespace {

/// The handler that extends the low bits of a register, as a value of an integer type.
Handler extending(Type type) {
  if (type.bits > 8) {
    return with_integer(type, []<class T>(T) { return lanewise([](T a) { return a; }); });
  }
  return type.is_signed() ? lanewise([](std::int8_t a) { return a; })
                          : lanewise([](std::uint8_t a) { return a; });
}

/// The nearest value that an integer type holds. A `long double` holds every 64-bit integer.
Word saturated(long double value, int bits, bool is_signed) {
  const long double end = std::ldexp(1.0L, is_signed ? bits - 1 : bits);
  value = std::clamp(value, is_signed ? -end : 0, end - 1);
  return is_signed ? static_cast<std::int64_t>(value) : static_cast<Word>(value);
}

void integer_to_integer(Decoder& decoder, Type to, Type from) {
  const Slot value = decoder.input(1);
  if (!decoder.take("sat")) {
    decoder.emit(extending(to.bits <= from.bits ? to : from), {decoder.output()}, {value});
    return;
  }
  const auto clamp = [](Word a, bool was_signed, int bits, bool is_signed) {
    return saturated(was_signed ? static_cast<long double>(static_cast<std::int64_t>(a)) : a, bits,
                     is_signed);
  };
  decoder.emit(lanewise(clamp), {decoder.output()},
               {decoder.compute(extending(from), {value}), decoder.constant(from.is_signed()),
                decoder.constant(to.bits), decoder.constant(to.is_signed())});
}

void integer_to_float(Decoder& decoder, Type to, Type from) {
  FloatModifiers modifiers(decoder);
  const Handler convert = from.is_signed()
                              ? (to == kFloat ? lanewise([](std::int64_t a) { return float(a); })
                                              : lanewise([](std::int64_t a) { return double(a); }))
                              : (to == kFloat ? lanewise([](Word a) { return float(a); })
                                              : lanewise([](Word a) { return double(a); }));
  const Slot whole = decoder.compute(extending(from), {decoder.input(1)});
  modifiers.store({modifiers.finish(modifiers.compute(convert, {whole}), to)});
}

/// Reads an operand as a double, and rounds it to a whole number if the statement says so.
Slot read_double(Decoder& decoder, FloatModifiers& modifiers, std::size_t index, Type from) {
  Slot value = modifiers.read(decoder.input(index, from), from);
  if (from == kFloat) value = decoder.compute(lanewise([](float a) { return double{a}; }), {value});
  const int rounding = decoder.take_one({"rni", "rzi", "rmi", "rpi"});
  if (rounding < 0) return value;
  const std::array round{lanewise([](double a) { return std::nearbyint(a); }),
                         lanewise([](double a) { return std::trunc(a); }),
                         lanewise([](double a) { return std::floor(a); }),
                         lanewise([](double a) { return std::ceil(a); })};
  return decoder.compute(round[rounding], {value});
}

void float_to_integer(Decoder& decoder, Type to, Type from) {
  FloatModifiers modifiers(decoder);
  const Word of_nan = from == kDouble || to.bits == 64 ? Word{1} << (to.bits - 1) : 0;
  const auto convert = [](double a, int bits, bool is_signed, Word otherwise) {
    return std::isnan(a) ? otherwise : saturated(a, bits, is_signed);
  };
  decoder.emit(lanewise(convert), {decoder.output()},
               {read_double(decoder, modifiers, 1, from), decoder.constant(to.bits),
                decoder.constant(to.is_signed()), decoder.constant(of_nan)});
}

/// The conversions that kernels on fp16 rows make for every element.
bool decode_common(Decoder& decoder, Type to, Type from) {
  constexpr Type kHalf{Type::Kind::real, 16};
  if (to == kFloat && from == kHalf && decoder.modifiers() == 0) {
    decoder.emit(lanewise([](std::uint16_t a) { return to_float(Half{a}); }), {decoder.output()},
                 {decoder.input(1)});
  } else if (to == kHalf && from == kFloat && decoder.modifiers() == 1 && decoder.take("rn")) {
    decoder.emit(lanewise([](float a) { return to_half(a).bits; }), {decoder.output()},
                 {decoder.input(1, from)});
  } else {
    return false;
  }
  return true;
}

void float_to_float(Decoder& decoder, Type to, Type from) {
  if (decode_common(decoder, to, from)) return;
  FloatModifiers modifiers(decoder);
  std::vector<Slot> parts;
  for (std::size_t index = to.count; index > 0; --index) {  // The last operand is the lowest.
    Slot value = read_double(decoder, modifiers, index, from);
    if (to == kFloat)
      value = modifiers.compute(lanewise([](double a) { return float(a); }), {value});
    parts.push_back(modifiers.finish(value, to));
  }
  modifiers.store(parts);
}

}  // namespace

bool decode_conversion(Decoder& decoder) {
  if (decoder.name() != "cvt") return false;
  const Type to = decoder.type(0), from = decoder.type(1);
  if (from.count > 1) decoder.refuse();
  (from.is_float() ? (to.is_float() ? float_to_float : float_to_integer)
                   : (to.is_float() ? integer_to_float : integer_to_integer))(decoder, to, from);
  return true;
}

}  // namespace embsim::ptx
