#include <algorithm>
#include <limits>
#include <map>

#include "gpu/ptx/exemptions.h"
#include "gpu/ptx/instructions/lanewise.h"

// Integer arithmetic, logic and the instructions on bits.

namespace embsim::ptx {
namespace {

using U32 = std::uint32_t;

constexpr auto kAdd = [](Word a, Word b) { return a + b; };

template <class T>
constexpr U32 kBits = sizeof(T) * 8;
/// A type that holds the whole product of two values of `T`.
template <class T>
using Wide =
    std::conditional_t<sizeof(T) == 8,
                       std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>,
                       std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>>;

constexpr Word low_bits(U32 count) { return count >= 64 ? ~Word{0} : (Word{1} << count) - 1; }

/// Decodes with the lambda that `make` gives for the statement's integer type.
template <class Make>
void apply_typed(Decoder& decoder, const Make& make) {
  with_integer(decoder.type(), [&](auto zero) { return &apply(decoder, make(zero)); });
}

/// Adds or subtracts two values with `.cc`, which sets the carry, or as `addc` does, which uses it.
void emit_with_carry(Decoder& decoder, Slot a, Slot b, bool subtracts) {
  const Slot carry = decoder.name().ends_with('c') ? decoder.carry() : decoder.constant(0);
  const Slot sign = decoder.constant(subtracts ? -1 : 1);
  const Slot sum = decoder.compute(
      lanewise([](Word x, Word y, bool c, Word s) { return x + s * (y + Word{c}); }),
      {a, b, carry, sign});
  if (decoder.take("cc")) {
    const auto overflows = [](Word x, Word y, bool c, std::int64_t s, U32 bits) {
      const __int128_t exact = (x & low_bits(bits)) + s * (__int128_t{y & low_bits(bits)} + c);
      return exact >> bits != 0;
    };
    decoder.emit(lanewise(overflows), {decoder.carry()},
                 {a, b, carry, sign, decoder.constant(decoder.type().bits)});
  }
  decoder.emit(copy_lanes, {decoder.output()}, {sum});
}

void decode_sum(Decoder& decoder) {
  const bool subtracts = decoder.name().starts_with("sub");
  if (decoder.name().ends_with('c') || decoder.has("cc")) {
    emit_with_carry(decoder, decoder.input(1), decoder.input(2), subtracts);
  } else if (subtracts) {
    apply(decoder, [](Word a, Word b) { return a - b; });
  } else {
    apply(decoder, kAdd);
  }
}

void decode_product(Decoder& decoder) {
  const int part = decoder.require_one({"lo", "hi", "wide"});
  const Handler multiply = with_integer(decoder.type(), [&]<class T>(T) {
    return part == 0   ? lanewise([](Word a, Word b) { return a * b; })
           : part == 1 ? lanewise([](T a, T b) { return Word(Wide<T>{a} * b >> kBits<T>); })
                       : lanewise([](T a, T b) { return Word(Wide<T>{a} * b); });
  });
  const std::vector factors = inputs_of(decoder, 2);
  if (decoder.name() == "mul") {
    decoder.emit(multiply, {decoder.output()}, factors);
  } else if (decoder.name() == "madc" || decoder.has("cc")) {
    emit_with_carry(decoder, decoder.compute(multiply, factors), decoder.input(3), false);
  } else {
    decoder.emit(lanewise(kAdd), {decoder.output()},
                 {decoder.compute(multiply, factors), decoder.input(3)});
  }
}

/// `mul24` and `mad24` multiply the low 24 bits, and keep the low or the high 32 of the 48.
void decode_short_product(Decoder& decoder) {
  const Handler multiply = with_integer(decoder.type(), []<class T>(T) {
    return lanewise([](T a, T b, U32 shift, Word addend) {
      return Word(Wide<T>{T(T(a << 8) >> 8)} * T(T(b << 8) >> 8) >> shift) + addend;
    });
  });
  decoder.emit(multiply, {decoder.output()},
               {decoder.input(1), decoder.input(2),
                decoder.constant(decoder.require_one({"lo", "hi"}) == 0 ? 0 : 16),
                decoder.name() == "mad24" ? decoder.input(3) : decoder.constant(0)});
}

/// PTX leaves division by zero to the machine. NVIDIA's gives all ones.
void decode_division(Decoder& decoder) {
  if (decoder.name() == "div") {
    return apply_typed(decoder, []<class T>(T) {
      return [](T a, T b) -> Word {
        return b == 0 ? ~Word{0} : std::is_signed_v<T> && b == T(-1) ? -Word(a) : Word(a / b);
      };
    });
  }
  apply_typed(decoder, []<class T>(T) {
    return [](T a, T b) -> Word {
      return b == 0 ? ~Word{0} : std::is_signed_v<T> && b == T(-1) ? 0 : Word(a % b);
    };
  });
}

/// A false input decides `and`, and a true one decides `or`, whatever garbage the other holds.
/// Compilers count on that when they turn `&&` into such instructions.
template <bool kDecisive>
void decided_by_one(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Register &a = warp.input(instruction, 0), &b = warp.input(instruction, 1);
  LaneMask undefined = a.undefined | b.undefined;
  if (undefined != 0) {
    for (const Register* one : {&a, &b}) {
      const LaneMask holds = lanes_where(*one, lanes);
      undefined &= ~((kDecisive ? holds : ~holds) & ~one->undefined);
    }
  }
  lanewise([](Word x, Word y) { return kDecisive ? x | y : x & y; })(warp, instruction, lanes);
  set_undefined(warp.output(instruction), lanes, undefined);
}

Handler bitwise(int operation) {
  return operation == 0   ? lanewise([](Word a, Word b) { return a & b; })
         : operation == 1 ? lanewise([](Word a, Word b) { return a | b; })
                          : lanewise([](Word a, Word b) { return a ^ b; });
}

/// Whether a register's garbage stems from a load of the thread's own variables. A debug build
/// reaches those by generic addresses, so the load's state space does not tell.
bool has_local_garbage(const Warp& warp, const Register& value) {
  const Launch& launch = warp.launch;
  const Storage* source = launch.last_touched[value.undefined_by - launch.kernel.code.data()];
  return source != nullptr && source->space == Space::local;
}

/// An `or` that may fill a bit field. `mode` has a bit for each input that comes from a mask, and
/// local garbage in such an input spoils the result only if the other input is garbage too.
void set_bits(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  LaneMask undefined = warp.input(instruction, 0).undefined & warp.input(instruction, 1).undefined;
  for (int k = 0; k < 2; ++k) {
    const Register& one = warp.input(instruction, k);
    const bool is_masked = (instruction.mode >> k & 1) != 0;
    if (one.undefined != 0 && !(is_masked && has_local_garbage(warp, one))) {
      undefined |= one.undefined;
    }
  }
  bitwise(1)(warp, instruction, lanes);
  set_undefined(warp.output(instruction), lanes, undefined);
}

void decode_logic(Decoder& decoder) {
  const int operation = decoder.name() == "and" ? 0 : decoder.name() == "or" ? 1 : 2;
  const std::vector inputs = inputs_of(decoder, 2, decoder.type());
  if (decoder.type().kind == Type::Kind::predicate) {
    return emit_logic(decoder, operation, decoder.output(), inputs[0], inputs[1]);
  }
  decoder.emit(operation == 1 ? set_bits : bitwise(operation), {decoder.output()}, inputs)
      .tracks_undefined = operation == 1;
}

Word look_up_bits(Word a, Word b, Word c, Word table) {
  Word result = 0;
  for (int row = 0; row < 8; ++row) {
    if ((table >> row & 1) == 0) continue;
    result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  }
  return result;
}

U32 permute_bytes(U32 a, U32 b, U32 selectors) {
  U32 result = 0;
  for (int k = 0; k < 4; ++k, selectors >>= 4) {
    const U32 byte = (Word{b} << 32 | a) >> (selectors & 7) * 8 & 0xff;
    result |= ((selectors & 8) == 0 ? byte : byte >= 0x80 ? 0xff : 0) << k * 8;
  }
  return result;
}

template <class T>
Word extract_field(T a, U32 position, U32 length) {
  if (length == 0) return 0;
  const U32 inside = position >= kBits<T> ? 0 : std::min(length, kBits<T> - position);
  const Word field = inside == 0 ? 0 : Word(a) >> position & low_bits(inside);
  const bool is_negative =
      std::is_signed_v<T> && (Word(a) >> std::min(position + length - 1, kBits<T> - 1) & 1) != 0;
  return is_negative ? field | ~low_bits(inside) : field;
}

/// The place of the highest bit that differs from the sign, or all ones if there is none.
template <class T>
U32 highest_bit(T a) {
  return static_cast<U32>(
             std::bit_width(Word(std::is_signed_v<T> && a < T{1} && a != 0 ? ~a : a))) -
         1;
}

/// The place of the `offset`th set bit of `mask`, counting from `base` up, or down if negative.
U32 nth_set_bit(U32 mask, U32 base, std::int32_t offset) {
  if (offset == 0) return base < 32 && (mask >> base & 1) != 0 ? base : ~U32{0};
  const int step = offset > 0 ? 1 : -1;
  for (U32 at = base; at < 32; at += step) {
    if ((mask >> at & 1) != 0 && (offset -= step) == 0) return at;
  }
  return ~U32{0};
}

/// An operand that `.clamp` limits to 32, and `.wrap` takes modulo 32.
Slot limited(Decoder& decoder, std::size_t index, bool clamps) {
  return decoder.compute(clamps ? lanewise([](U32 n) { return std::min(n, 32U); })
                                : lanewise([](U32 n) { return n % 32; }),
                         {decoder.input(index)});
}

void decode_funnel_shift(Decoder& decoder) {
  const Handler shift =
      decoder.require_one({"l", "r"}) == 0
          ? lanewise([](U32 a, U32 b, U32 n) { return (Word{b} << 32 | a) << n >> 32; })
          : lanewise([](U32 a, U32 b, U32 n) { return (Word{b} << 32 | a) >> n; });
  const Slot amount = limited(decoder, 3, decoder.require_one({"wrap", "clamp"}) == 1);
  decoder.emit(shift, {decoder.output()}, {decoder.input(1), decoder.input(2), amount});
}

void decode_bit_mask(Decoder& decoder) {
  const bool clamps = decoder.require_one({"wrap", "clamp"}) == 1;
  decoder.emit(lanewise([](U32 first, U32 width) { return low_bits(width) << first; }),
               {decoder.output()}, {limited(decoder, 1, clamps), limited(decoder, 2, clamps)});
}

void decode_extension(Decoder& decoder) {
  const Slot length = limited(decoder, 2, decoder.require_one({"wrap", "clamp"}) == 1);
  const Handler extend =
      decoder.type().is_signed()
          ? lanewise([](std::int32_t a, U32 n) { return extract_field(a, 0, n); })
          : lanewise([](U32 a, U32 n) { return extract_field(a, 0, n); });
  decoder.emit(extend, {decoder.output()}, {decoder.input(1), length});
}

void decode_find_bit(Decoder& decoder) {
  if (!decoder.take("shiftamt")) {
    return apply_typed(decoder, []<class T>(T) { return [](T a) { return highest_bit(a); }; });
  }
  apply_typed(decoder, []<class T>(T) {
    return [](T a) { return highest_bit(a) == ~U32{0} ? ~U32{0} : kBits<T> - 1 - highest_bit(a); };
  });
}

using Decode = void (*)(Decoder&);

/// Opcodes whose result does not depend on the type's width or sign.
const std::map<std::string_view, Decode> kUntyped{
    {"add", decode_sum},
    {"addc", decode_sum},
    {"sub", decode_sum},
    {"subc", decode_sum},
    {"mul", decode_product},
    {"mad", decode_product},
    {"madc", decode_product},
    {"and", decode_logic},
    {"or", decode_logic},
    {"xor", decode_logic},
    {"shf", decode_funnel_shift},
    {"bmsk", decode_bit_mask},
    {"neg", [](Decoder& d) { apply(d, [](Word a) { return -a; }); }},
    {"not", [](Decoder& d) { apply(d, [](Word a) { return ~a; }); }},
    {"shl", [](Decoder& d) { apply(d, [](Word a, U32 n) { return n < 64 ? a << n : 0; }); }},
    {"lop3",
     [](Decoder& d) {
       apply(d, [](Word a, Word b, Word c, Word table) { return look_up_bits(a, b, c, table); });
     }},
    {"prmt",
     [](Decoder& d) { apply(d, [](U32 a, U32 b, U32 c) { return permute_bytes(a, b, c); }); }},
    {"fns", [](Decoder& d) { apply(d, [](U32 a, U32 b, int c) { return nth_set_bit(a, b, c); }); }},
    {"bfi",
     [](Decoder& d) {
       apply(d, [](Word a, Word b, std::uint8_t position, std::uint8_t length) {
         if (position >= 64) return b;
         const Word field = low_bits(length) << position;
         return (b & ~field) | (a << position & field);
       });
     }},
};

const std::map<std::string_view, Decode> kTyped{
    {"div", decode_division},
    {"rem", decode_division},
    {"bfind", decode_find_bit},
    {"mul24", decode_short_product},
    {"mad24", decode_short_product},
    {"szext", decode_extension},
    {"sad",
     [](Decoder& d) {
       apply_typed(d, []<class T>(T) {
         return [](T a, T b, Word c) { return c + Word(std::max(a, b)) - Word(std::min(a, b)); };
       });
     }},
    {"min",
     [](Decoder& d) {
       apply_typed(d, []<class T>(T) { return [](T a, T b) { return std::min(a, b); }; });
     }},
    {"max",
     [](Decoder& d) {
       apply_typed(d, []<class T>(T) { return [](T a, T b) { return std::max(a, b); }; });
     }},
    {"abs",
     [](Decoder& d) {
       apply_typed(d, []<class T>(T) { return [](T a) { return a > 0 ? Word(a) : -Word(a); }; });
     }},
    {"shr",
     [](Decoder& d) {
       apply_typed(d, []<class T>(T) {
         return [](T a, U32 n) { return n < kBits<T> ? T(a >> n) : T(a >> (kBits<T> - 1) >> 1); };
       });
     }},
    {"popc",
     [](Decoder& d) {
       apply_typed(d, []<class T>(T) { return [](T a) { return std::popcount(Word(a)); }; });
     }},
    {"clz",
     [](Decoder& d) {
       apply_typed(d, []<class T>(T) { return [](T a) { return kBits<T> - 1 - highest_bit(a); }; });
     }},
    {"brev",
     [](Decoder& d) {
       apply_typed(d, []<class T>(T) {
         return [](Word a) {
           Word reversed = 0;
           for (U32 k = 0; k < kBits<T>; ++k) reversed = reversed << 1 | (a >> k & 1);
           return reversed;
         };
       });
     }},
    {"bfe",
     [](Decoder& d) {
       apply_typed(d, []<class T>(T) {
         return
             [](T a, std::uint8_t at, std::uint8_t count) { return extract_field(a, at, count); };
       });
     }},
};

}  // namespace

void emit_logic(Decoder& decoder, int operation, Slot result, Slot a, Slot b) {
  const Handler run = operation == 0   ? decided_by_one<false>
                      : operation == 1 ? decided_by_one<true>
                                       : bitwise(operation);
  decoder.emit(run, {result}, {a, b}).tracks_undefined = operation < 2;
}

bool is_addition(const Instruction& instruction) { return instruction.run == lanewise(kAdd); }
bool is_bitwise_and(const Instruction& instruction) { return instruction.run == bitwise(0); }
bool is_bitwise_or(const Instruction& instruction) { return instruction.run == set_bits; }

bool decode_integer(Decoder& decoder) {
  for (const auto* table : {&kUntyped, &kTyped}) {
    if (const auto found = table->find(decoder.name()); found != table->end()) {
      found->second(decoder);
      return true;
    }
  }
  return false;
}

}  // namespace embsim::ptx
