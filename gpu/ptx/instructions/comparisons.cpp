#include <cmath>

#include "gpu/ptx/instructions/floats.h"

// `setp`, `set` and `testp`. Every comparison is the set of outcomes for which it holds.

namespace embsim::ptx {
namespace {

constexpr Word kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8;

Word take_outcomes(Decoder& decoder) {
  constexpr std::array kOrdered{kEqual,         kLess | kGreater, kLess,
                                kLess | kEqual, kGreater,         kGreater | kEqual};
  if (const int k = decoder.take_one({"eq", "ne", "lt", "le", "gt", "ge"}); k >= 0) {
    return kOrdered[k];
  }
  if (const int k = decoder.take_one({"lo", "ls", "hi", "hs"}); k >= 0) return kOrdered[2 + k];
  if (const int k = decoder.take_one({"equ", "neu", "ltu", "leu", "gtu", "geu"}); k >= 0) {
    return kOrdered[k] | kUnordered;
  }
  return decoder.require_one({"num", "nan"}) == 0 ? kLess | kEqual | kGreater : kUnordered;
}

template <class T>
Handler comparing_floats() {
  return lanewise([](T a, T b, Word outcomes) {
    return outcomes >> (a < b ? 0 : a == b ? 1 : a > b ? 2 : 3);
  });
}

/// Integers are compared so often that each comparison has a handler of its own.
template <class T>
Handler comparing_integers(Word outcomes) {
  return std::array{
      lanewise([](T a, T b) { return a < b; }),  lanewise([](T a, T b) { return a == b; }),
      lanewise([](T a, T b) { return a <= b; }), lanewise([](T a, T b) { return a > b; }),
      lanewise([](T a, T b) { return a != b; }), lanewise([](T a, T b) { return a >= b; })}[outcomes - 1];
}

void decode_set(Decoder& decoder) {
  const bool sets_predicate = decoder.name() == "setp";
  const Type type = decoder.type(sets_predicate ? 0 : 1);
  const Word outcomes = take_outcomes(decoder);
  if (!type.is_float() && outcomes > (kGreater | kEqual)) decoder.refuse();
  const int logic = decoder.take_one({"and", "or", "xor"});
  const std::vector inputs = inputs_of(decoder, 2, type);
  const auto results = decoder.parts(0);
  FloatModifiers modifiers(decoder);
  const Handler compare =
      !type.is_float()
          ? with_integer(type, [&]<class T>(T) { return comparing_integers<T>(outcomes); })
      : type == kFloat ? comparing_floats<float>()
                       : comparing_floats<double>();
  const auto operands = [&](int part) {
    if (!type.is_float()) return std::vector(inputs);
    return std::vector{modifiers.read(inputs[0], type, part), modifiers.read(inputs[1], type, part),
                       decoder.constant(outcomes)};
  };
  if (sets_predicate && logic < 0 && results.size() == 1) {
    return void(decoder.emit(compare, {decoder.output()}, operands(0)));
  }

  // A second result is that of a packed type's other half, or else the opposite of the first.
  std::vector truths{decoder.compute(compare, operands(0))};
  if (type.count == 2) {
    truths.push_back(decoder.compute(compare, operands(1)));
  } else if (results.size() == 2) {
    truths.push_back(decoder.compute(lanewise([](bool p) { return !p; }), {truths[0]}));
  }
  for (const Slot truth : truths) {
    if (logic >= 0) emit_logic(decoder, logic, truth, truth, decoder.input(3));
  }
  if (sets_predicate) {
    for (std::size_t k = 0; k < results.size(); ++k) {
      decoder.emit(copy_lanes, {decoder.output(results[k])}, {truths[k]});
    }
    return;
  }
  const Type to = decoder.type(0);
  const Slot yes =
      decoder.constant(!to.is_float() ? ~Word{0}
                       : to == kFloat ? to_word(1.0F)
                                      : narrow_to_half(1, to.kind == Type::Kind::bfloat));
  for (Slot& truth : truths) {
    truth = decoder.compute(lanewise([](bool p, Word a) { return p ? a : 0; }), {truth, yes});
  }
  modifiers.store(truths);
}

void decode_test(Decoder& decoder) {
  constexpr Word kNan = 1 << FP_NAN, kInfinite = 1 << FP_INFINITE, kSubnormal = 1 << FP_SUBNORMAL;
  constexpr Word kNormal = 1 << FP_NORMAL | 1 << FP_ZERO;  // PTX counts zero as normal.
  constexpr std::array kClasses{kNormal | kSubnormal, kInfinite, ~kNan, kNan, kNormal, kSubnormal};
  const Word classes = kClasses[decoder.require_one(
      {"finite", "infinite", "number", "notanumber", "normal", "subnormal"})];
  const Handler test = decoder.type() == kFloat
                           ? lanewise([](float a, Word set) { return set >> std::fpclassify(a); })
                           : lanewise([](double a, Word set) { return set >> std::fpclassify(a); });
  decoder.emit(test, {decoder.output()},
               {decoder.input(1, decoder.type()), decoder.constant(classes)});
}

}  // namespace

bool decode_comparison(Decoder& decoder) {
  if (decoder.name() == "setp" || decoder.name() == "set") {
    decode_set(decoder);
  } else if (decoder.name() == "testp") {
    decode_test(decoder);
  } else {
    return false;
  }
  return true;
}

}  // namespace embsim::ptx
