#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "gpu/ptx/decoder.h"
#include "gpu/ptx/launch.h"

// Most instructions apply a function to each lane's inputs. They are written as lambdas, whose
// parameter types say how to read the registers.

namespace embsim::ptx {

/// A register's whole content. Arithmetic whose low bits do not depend on the high ones uses this
/// for every width and both signs.
using Word = std::uint64_t;

template <class T>
T from_word(Word word) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(word));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(word);
  } else {
    return static_cast<T>(std::is_same_v<T, bool> ? word & 1 : word);
  }
}

template <class T>
Word to_word(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<std::uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<Word>(value);
  } else {
    return static_cast<Word>(value);  // NOLINT(bugprone-signed-char-misuse): the sign extends.
  }
}

template <class Function, class Call = decltype(&Function::operator())>
struct Lanewise;

template <class Function, class Result, class... Inputs>
struct Lanewise<Function, Result (Function::*)(Inputs...) const> {
  static void run(Warp& warp, const Instruction& instruction, LaneMask lanes) {
    [&]<std::size_t... k>(std::index_sequence<k...>) {
      each(lanes, warp.output(instruction).lanes.data(),
           warp.input(instruction, k).lanes.data()...);
    }
    (std::index_sequence_for<Inputs...>());
  }

  template <class... Words>
  static void each(LaneMask lanes, Word* result, const Words*... inputs) {
    const auto one = [&](int lane) {
      result[lane] = to_word(Function()(from_word<Inputs>(inputs[lane])...));
    };
    if (lanes != kAllLanes) return for_each_lane(lanes, one);
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) one(lane);
  }

  static constexpr std::size_t kInputs = sizeof...(Inputs);
};

/// The handler that applies a lambda without captures.
template <class Function>
Handler lanewise(Function /*function*/) {
  return Lanewise<Function>::run;
}

/// The slots of `count` operands after the first.
inline std::vector<Slot> inputs_of(Decoder& decoder, std::size_t count, Type type = {}) {
  std::vector<Slot> slots;
  for (std::size_t k = 1; k <= count; ++k) slots.push_back(decoder.input(k, type));
  return slots;
}

/// Decodes a statement whose first operand gets the lambda's result on the others.
template <class Function>
Instruction& apply(Decoder& decoder, Function function) {
  const std::vector inputs = inputs_of(decoder, Lanewise<Function>::kInputs, decoder.type());
  return decoder.emit(lanewise(function), {decoder.output()}, inputs);
}

/// Calls `visit` with a value of the C++ type that stands for an integer type of 16 bits or more.
template <class Visit>
auto with_integer(Type type, const Visit& visit) {
  if (type.is_signed()) {
    return type.bits == 64   ? visit(std::int64_t{})
           : type.bits == 32 ? visit(std::int32_t{})
                             : visit(std::int16_t{});
  }
  return type.bits == 64   ? visit(std::uint64_t{})
         : type.bits == 32 ? visit(std::uint32_t{})
                           : visit(std::uint16_t{});
}

/// Replaces the marks of the undefined lanes among `lanes`.
inline void set_undefined(Register& value, LaneMask lanes, LaneMask undefined) {
  value.undefined = (value.undefined & ~lanes) | (undefined & lanes);
}

/// The handler of a plain move.
void copy_lanes(Warp& warp, const Instruction& instruction, LaneMask lanes);
/// Emits `and`, `or` or `xor` of two predicates, for an `operation` of 0, 1 or 2.
void emit_logic(Decoder& decoder, int operation, Slot result, Slot a, Slot b);

}  // namespace embsim::ptx
