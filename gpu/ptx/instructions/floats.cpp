#include "gpu/ptx/instructions/floats.h"

#include <cfenv>
#include <cmath>
#include <limits>

#include "core/portable/half.h"

// Arithmetic on floats. It is IEEE's, as PTX's is. The approximate instructions give the host's
// nearly exact results, and so differ from a GPU's in their last bits.

namespace embsim::ptx {
namespace {

constexpr std::array kRoundingModes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};

void with_rounding(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  std::fesetround(instruction.mode);
  instruction.inner(warp, instruction, lanes);
  std::fesetround(FE_TONEAREST);
}

/// The handler for floats or for doubles, of the lambda that `make` gives for either.
template <class Make>
Handler for_width(Type type, const Make& make) {
  return type == kFloat ? lanewise(make(0.0F)) : lanewise(make(0.0));
}

template <class Make>
void decode_arithmetic(Decoder& decoder, const Make& make) {
  const Type type = decoder.type();
  FloatModifiers modifiers(decoder);
  const Handler run = for_width(type, make);
  const std::vector inputs = inputs_of(decoder, Lanewise<decltype(make(0.0))>::kInputs, type);
  if (decoder.operands() != 1 + inputs.size()) decoder.refuse();
  if (modifiers.is_plain(type)) return void(decoder.emit(run, {decoder.output()}, inputs));
  std::vector<Slot> results;
  for (int part = 0; part < type.count; ++part) {
    std::vector<Slot> values;
    for (const Slot input : inputs) values.push_back(modifiers.read(input, type, part));
    results.push_back(modifiers.finish(modifiers.compute(run, values), type));
  }
  modifiers.store(results);
}

/// The lesser of two numbers, where -0 is less than 0 and NaN loses.
template <class T>
T least(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

void decode_extreme(Decoder& d) {
  const bool keeps_nan = d.take("NaN"), is_min = d.name() == "min";
  if (keeps_nan && is_min) {
    decode_arithmetic(d, []<class T>(T) {
      return [](T a, T b) { return std::isunordered(a, b) ? a + b : least(a, b); };
    });
  } else if (keeps_nan) {
    decode_arithmetic(d, []<class T>(T) {
      return [](T a, T b) { return std::isunordered(a, b) ? a + b : -least(-a, -b); };
    });
  } else if (is_min) {
    decode_arithmetic(d, []<class T>(T) { return [](T a, T b) { return least(a, b); }; });
  } else {
    decode_arithmetic(d, []<class T>(T) { return [](T a, T b) { return -least(-a, -b); }; });
  }
}

/// Decodes a function of one argument, which is written once for floats and doubles.
template <class Function>
void unary(Decoder& decoder, Function /*function*/) {
  decode_arithmetic(decoder, []<class T>(T) { return [](T a) -> T { return Function()(a); }; });
}

template <class Function>
void binary(Decoder& decoder, Function /*function*/) {
  decode_arithmetic(decoder,
                    []<class T>(T) { return [](T a, T b) -> T { return Function()(a, b); }; });
}

void decode_fma(Decoder& d) {
  decode_arithmetic(d, []<class T>(T) { return [](T a, T b, T c) { return std::fma(a, b, c); }; });
}

const std::map<std::string_view, void (*)(Decoder&)> kOpcodes{
    {"add", [](Decoder& d) { binary(d, std::plus()); }},
    {"sub", [](Decoder& d) { binary(d, std::minus()); }},
    {"mul", [](Decoder& d) { binary(d, std::multiplies()); }},
    {"div", [](Decoder& d) { binary(d, std::divides()); }},
    {"fma", decode_fma},
    {"mad", decode_fma},
    {"min", decode_extreme},
    {"max", decode_extreme},
    {"copysign", [](Decoder& d) { binary(d, [](auto a, auto b) { return std::copysign(b, a); }); }},
    {"neg", [](Decoder& d) { unary(d, std::negate()); }},
    {"abs", [](Decoder& d) { unary(d, [](auto a) { return std::abs(a); }); }},
    {"rcp", [](Decoder& d) { unary(d, [](auto a) { return 1 / a; }); }},
    {"sqrt", [](Decoder& d) { unary(d, [](auto a) { return std::sqrt(a); }); }},
    {"rsqrt", [](Decoder& d) { unary(d, [](double a) { return 1 / std::sqrt(a); }); }},
    {"ex2", [](Decoder& d) { unary(d, [](double a) { return std::exp2(a); }); }},
    {"lg2", [](Decoder& d) { unary(d, [](double a) { return std::log2(a); }); }},
    {"sin", [](Decoder& d) { unary(d, [](double a) { return std::sin(a); }); }},
    {"cos", [](Decoder& d) { unary(d, [](double a) { return std::cos(a); }); }},
    {"tanh", [](Decoder& d) { unary(d, [](double a) { return std::tanh(a); }); }},
};

/// Turns a subnormal into a zero of the same sign.
Slot flushed(Decoder& decoder, Slot value, Type type) {
  if (type == kFloat) {
    const auto flush = [](float a) { return std::fpclassify(a) == FP_SUBNORMAL ? a * 0 : a; };
    return decoder.compute(lanewise(flush), {value});
  }
  const double least_normal = type == kDouble                   ? 0x1p-1022
                              : type.kind == Type::Kind::bfloat ? 0x1p-126
                                                                : 0x1p-14;
  return decoder.compute(
      lanewise([](double a, double limit) { return std::abs(a) < limit ? a * 0 : a; }),
      {value, decoder.constant(to_word(least_normal))});
}

}  // namespace

FloatModifiers::FloatModifiers(Decoder& decoder)
    : decoder_(decoder),
      rounding_(kRoundingModes[std::max(decoder.take_one({"rn", "rz", "rm", "rp"}), 0)]),
      flushes_(decoder.take("ftz")),
      saturates_(decoder.take("sat")),
      rectifies_(decoder.take("relu")) {
  decoder.take_one({"approx", "full"});
}

bool FloatModifiers::is_plain(Type type) const {
  return type.bits > 16 && rounding_ == FE_TONEAREST && !flushes_ && !saturates_ && !rectifies_;
}

Slot FloatModifiers::read(Slot value, Type type, int part) {
  if (type.bits == 16) {
    value = decoder_.compute(lanewise([](Word bits, int shift, bool is_bfloat) {
                               return widen_half(bits >> shift, is_bfloat);
                             }),
                             {value, decoder_.constant(part == 0 ? 0 : 16),
                              decoder_.constant(type.kind == Type::Kind::bfloat ? 1 : 0)});
  }
  // In a conversion, `.ftz` is about the fp32 side alone.
  const bool flushes = flushes_ && (decoder_.name() != "cvt" || type == kFloat);
  return flushes ? flushed(decoder_, value, type) : value;
}

Slot FloatModifiers::compute(Handler run, const std::vector<Slot>& inputs) {
  if (rounding_ == FE_TONEAREST) return decoder_.compute(run, inputs);
  Instruction& instruction = decoder_.emit(with_rounding, {decoder_.temporary()}, inputs);
  instruction.inner = run;
  instruction.mode = rounding_;
  return instruction.output(0);
}

Slot FloatModifiers::finish(Slot value, Type type) {
  if (flushes_ && (decoder_.name() != "cvt" || type == kFloat)) {
    value = flushed(decoder_, value, type);
  }
  if (saturates_) {
    const auto saturate = []<class T>(T) { return [](T a) { return a > 0 ? least(a, T{1}) : 0; }; };
    value = decoder_.compute(for_width(type, saturate), {value});
  }
  if (rectifies_) {
    const auto rectify = []<class T>(T) { return [](T a) { return a < 0 ? 0 : a; }; };
    value = decoder_.compute(for_width(type, rectify), {value});
  }
  if (type.bits > 16) return value;
  return compute(lanewise([](double a, bool is_bfloat) { return narrow_to_half(a, is_bfloat); }),
                 {value, decoder_.constant(type.kind == Type::Kind::bfloat ? 1 : 0)});
}

void FloatModifiers::store(const std::vector<Slot>& parts) {
  const auto pack = [](std::uint16_t low, std::uint16_t high) { return Word{high} << 16 | low; };
  decoder_.emit(parts.size() == 1 ? copy_lanes : lanewise(pack), {decoder_.output()}, parts);
}

double widen_half(Word bits, bool is_bfloat) {
  const auto low = static_cast<std::uint16_t>(bits);
  return is_bfloat ? to_float(BFloat16{low}) : to_float(Half{low});
}

Word narrow_to_half(double value, bool is_bfloat) {
  if (std::isfinite(value) && value != 0) {
    // Rounding to a multiple of the type's spacing leaves a number that converts exactly.
    const int spacing = std::max(std::ilogb(value), is_bfloat ? -126 : -14) - (is_bfloat ? 7 : 10);
    value = std::ldexp(std::nearbyint(std::ldexp(value, -spacing)), spacing);
    const double largest = is_bfloat ? 0x1.fep127 : 65504;
    if (std::abs(value) > largest) {
      const int mode = std::fegetround();
      const bool overflows = mode == FE_TONEAREST || mode == (value > 0 ? FE_UPWARD : FE_DOWNWARD);
      value = std::copysign(overflows ? std::numeric_limits<double>::infinity() : largest, value);
    }
  }
  const auto exact = static_cast<float>(value);
  return is_bfloat ? to_bfloat16(exact).bits : to_half(exact).bits;
}

bool decode_float(Decoder& decoder) {
  const auto found = kOpcodes.find(decoder.name());
  if (!decoder.has_float_type() || found == kOpcodes.end()) return false;
  found->second(decoder);
  return true;
}

}  // namespace embsim::ptx
