#include "gpu/ptx/instructions/memory.h"

#include <algorithm>
#include <cstring>

#include "core/base/text.h"
#include "gpu/ptx/exemptions.h"
#include "gpu/ptx/instructions/floats.h"
#include "gpu/ptx/instructions/request.h"

// Loads, stores, atomics and fences.
//
// A load of global memory that nothing wrote is a fault, as it is for compute-sanitizer. Kernels
// rightly load more than they use from shared memory, and structs have padding, so other unwritten
// bytes only mark the register. The mark follows the value, and is a fault where the value counts.

namespace embsim::ptx {
namespace {

constexpr int kWidestAccess = 32;

template <class T>
void load(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  constexpr int kBytes = sizeof(T);
  constexpr Word kWhole = (Word{1} << kBytes) - 1;
  const int count = instruction.outputs;
  // All lanes read a parameter at a fixed address alike.
  const bool is_uniform = instruction.space == Space::param && instruction.input(0) < 0;
  const LaneMask readers = is_uniform ? bit_of(first_lane(lanes)) : lanes;
  Request request(warp, instruction, readers, count * kBytes);
  request.order();
  std::array<Register*, 8> results{};
  for (int k = 0; k < count; ++k) results[k] = &warp.output(instruction, k);
  for (int k = 0; k < count; ++k) results[k]->undefined &= ~lanes;

  for_each_lane(readers, [&](int lane) {
    const Request::Target target = request.target(lane);
    const Word written = target.storage->written(target.offset, count * kBytes);
    if (written == 0 && target.storage->space == Space::global) request.fail_unwritten(lane);
    for (int k = 0; k < count; ++k) {
      T value;
      std::memcpy(&value, target.data() + std::ptrdiff_t{k} * kBytes, kBytes);
      results[k]->lanes[lane] = to_word(value);
      if ((written >> k * kBytes & kWhole) != 0) continue;
      results[k]->undefined |= bit_of(lane);
      results[k]->undefined_by = &instruction;
    }
  });
  for (int k = 0; k < count && is_uniform; ++k) {
    auto& values = results[k]->lanes;
    const Word value = values[first_lane(lanes)];
    if (lanes == kAllLanes) {
      values.fill(value);
    } else {
      for_each_lane(lanes, [&](int lane) { values[lane] = value; });
    }
  }
  request.count(warp.launch.counts.loads);
  request.add_trip();
  request.note_round();
  if (instruction.is_strong && instruction.mode != kExempt) warp.acquired = warp.launch.machine.now;
}

template <class T>
void store(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  constexpr int kBytes = sizeof(T);
  const int count = instruction.inputs - 1;
  Request request(warp, instruction, lanes, count * kBytes);
  std::array<const Register*, 8> values{};
  for (int k = 0; k < count; ++k) values[k] = &warp.input(instruction, 1 + k);
  LaneMask changed = 0;
  for_each_lane(lanes, [&](int lane) {
    const Request::Target target = request.target(lane);
    Word written = 0;
    for (int k = 0; k < count; ++k) {
      const auto value = static_cast<T>(values[k]->lanes[lane]);
      std::byte* element = target.data() + std::ptrdiff_t{k} * kBytes;
      changed |= std::memcmp(element, &value, kBytes) != 0 ? bit_of(lane) : 0;
      std::memcpy(element, &value, kBytes);
      written |= has_lane(values[k]->undefined, lane) ? 0 : ((Word{1} << kBytes) - 1) << k * kBytes;
    }
    if (written == 0 && target.storage->space == Space::global) {
      warp.require_defined(instruction, *values[0], bit_of(lane), "stores");
    }
    target.storage->set_written(target.offset, count * kBytes, written);
  });
  request.order(~changed);
  request.count(warp.launch.counts.stores);
  request.note_round(changed != 0);
}

Word flushed(Word bits) { return (bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits; }

/// The `mode` of an atomic. An exchange may meet memory that nothing wrote, and so may an `and` in
/// shared memory, by which cooperative groups clear their bits of a word.
constexpr int kComputes = 0, kExchanges = 1, kClearsBits = 2, kCompares = 3;

/// The lanes of an atomic take effect in a seeded order.
void atomic(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const int bytes = instruction.type.bytes();
  const Word whole = (Word{1} << bytes) - 1;
  const Register &a = warp.input(instruction, 1), &b = warp.input(instruction, 2);
  warp.require_defined(instruction, a, lanes, "gives an atomic");
  warp.require_defined(instruction, b, lanes, "gives an atomic");
  if (instruction.vector_length > 1) {
    const Request is_aligned(warp, instruction, lanes, instruction.vector_length * bytes);
  }
  Request request(warp, instruction, lanes, bytes);
  request.order();
  const auto flip = static_cast<int>(warp.launch.machine.schedule.below(kLanes));
  bool changes = false;
  for (int turn = 0; turn < kLanes; ++turn) {
    const int lane = turn ^ flip;
    if (!has_lane(lanes, lane)) continue;
    const Request::Target target = request.target(lane);
    const bool is_written = target.storage->written(target.offset, bytes) == whole;
    if (!is_written && instruction.mode != kExchanges &&
        (instruction.mode != kClearsBits || target.storage->space != Space::shared)) {
      request.fail_unwritten(lane);
    }
    Word old = 0;
    std::memcpy(&old, target.data(), bytes);
    // Adding floats flushes subnormals in global memory, and keeps them in shared memory.
    const bool flushes = instruction.type == kFloat && target.storage->space == Space::global;
    const Word result = flushes
                            ? flushed(instruction.combine(flushed(old), flushed(a.lanes[lane]), 0))
                            : instruction.combine(old, a.lanes[lane], b.lanes[lane]);
    changes |= std::memcmp(&old, &result, bytes) != 0;
    std::memcpy(target.data(), &result, bytes);
    target.storage->set_written(target.offset, bytes, whole);
    if (instruction.outputs == 0) continue;
    Register& returned = warp.output(instruction);
    returned.lanes[lane] = old;
    if (is_written) continue;
    returned.undefined |= bit_of(lane);
    returned.undefined_by = &instruction;
  }
  if (instruction.vector_length > 0) request.count_atomics();
  request.add_trip();
  if (instruction.outputs != 0) warp.acquired = warp.launch.machine.now;
  request.note_round(changes);
}

/// `mode` is 1 if the fence reaches beyond the block.
void fence(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  warp.launch.releases[warp.block.index].push_back({++warp.launch.machine.now, warp.index,
                                                    warp.known_to(lanes), warp.block.synced,
                                                    warp.heard, instruction.mode == 1});
}

/// Takes the scope, and returns whether it reaches beyond the block.
bool take_scope(Decoder& decoder) { return decoder.take_one({"cta", "gpu", "sys", "gl"}) != 0; }

/// The parts of the operand that is loaded or stored.
std::span<const Operand> take_vector(Decoder& decoder, std::size_t index) {
  const std::size_t count = std::size_t{1} << (1 + decoder.take_one({"v2", "v4", "v8"}));
  if (decoder.parts(index).size() != count || count * decoder.type().bytes() > kWidestAccess) {
    decoder.refuse();
  }
  return decoder.parts(index);
}

void decode_load(Decoder& decoder) {
  std::vector<Slot> outputs;
  for (const Operand& one : take_vector(decoder, 0)) outputs.push_back(decoder.output(one));
  emit_access(decoder, loading(decoder.type()), 1, outputs, {}).tracks_undefined = true;
}

void decode_store(Decoder& decoder) {
  std::vector<Slot> values;
  for (const Operand& one : take_vector(decoder, 1)) {
    values.push_back(decoder.input(one, decoder.type()));
  }
  Instruction& instruction = emit_access(decoder, storing(decoder.type()), 0, {}, values);
  instruction.stores = true;
  instruction.dependence = Dependence::blocks;
}

/// Each element of a vector is an atomic of its own, as it is on a GPU.
void decode_atomic(Decoder& decoder) {
  const std::size_t address_at = decoder.name() == "atom" ? 1 : 0;
  const int mode = decoder.has("exch")  ? kExchanges
                   : decoder.has("and") ? kClearsBits
                   : decoder.has("cas") ? kCompares
                                        : kComputes;
  const Combination combine = take_combination(decoder);
  const auto values = take_vector(decoder, address_at + 1);
  const bool is_vector = values.size() > 1;
  if (address_at == 1 && decoder.parts(0).size() != values.size()) decoder.refuse();

  Instruction first;
  std::vector<Slot> results;
  for (std::size_t k = 0; k < values.size(); ++k) {
    const Slot a = decoder.input(values[k], decoder.type());
    const Slot b = mode == kCompares ? decoder.input(address_at + 2) : a;
    std::vector<Slot> outputs;
    if (address_at == 1) {
      outputs = {is_vector ? results.emplace_back(decoder.temporary())
                           : decoder.output(decoder.parts(0)[0])};
    }
    Instruction& element = k == 0 ? emit_access(decoder, atomic, address_at, outputs, {a, b})
                                  : decoder.emit(atomic, outputs, {first.input(0), a, b});
    if (k == 0) first = element;
    element.space = first.space;
    element.offset = first.offset + k * decoder.type().bytes();
    element.vector_length = k == 0 ? static_cast<std::uint8_t>(values.size()) : 0;
    element.combine = combine;
    element.mode = mode;
    element.is_strong = element.stores = true;
  }
  // A result's register may hold a later element's operand, so the results are written last.
  for (std::size_t k = 0; k < results.size(); ++k) {
    decoder.emit(copy_lanes, {decoder.output(decoder.parts(0)[k])}, {results[k]}).dependence =
        Dependence::forwards;
  }
}

template <bool kIsBfloat>
Word add_halves(Word old, Word a, Word /*b*/) {
  const auto sum = [&](int shift) {
    return narrow_to_half(widen_half(old >> shift, kIsBfloat) + widen_half(a >> shift, kIsBfloat),
                          kIsBfloat);
  };
  return sum(16) << 16 | sum(0);
}

template <class T>
Word add_floats(Word old, Word a, Word /*b*/) {
  return to_word(from_word<T>(old) + from_word<T>(a));
}

void decode_address_conversion(Decoder& decoder) {
  const bool to_space = decoder.take("to");
  const Space space = take_space(decoder);
  const Slot address = decoder.input(1);
  if (space == Space::global) {
    decoder.emit(copy_lanes, {decoder.output()}, {address});
    return;
  }
  const Word window = to_space ? 0 : static_cast<Word>(space) << kSpaceShift;
  decoder.emit(lanewise([](std::uint32_t within, Word base) { return base + within; }),
               {decoder.output()}, {address, decoder.constant(window)});
}

void trap(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  warp.fail(instruction, first_lane(lanes), "the kernel traps", "");
}

}  // namespace

Space take_space(Decoder& decoder) {
  constexpr std::array kSpaces{Space::generic, Space::global, Space::global,
                               Space::shared,  Space::shared, Space::local,
                               Space::param,   Space::param,  Space::param};
  return kSpaces[1 + decoder.take_one({"global", "const", "shared", "shared::cta", "local", "param",
                                       "param::entry", "param::func"})];
}

Instruction& emit_access(Decoder& decoder, Handler run, std::size_t address_at,
                         const std::vector<Slot>& outputs, std::vector<Slot> values) {
  const Operand& address = decoder.operand(address_at);
  if (address.kind != Operand::Kind::address) decoder.refuse();
  const Space space = take_space(decoder);
  const int ordering =
      decoder.take_one({"release", "acq_rel", "acquire", "relaxed", "volatile", "cv"});
  const bool is_wide = take_scope(decoder);
  decoder.take_one({"ca", "cg", "cs", "lu", "wb", "wt"});
  decoder.ignore({"weak", "nc", "L1::", "L2::"});
  values.insert(values.begin(), decoder.input(address));
  if (ordering == 0 || ordering == 1) decoder.emit(fence, {}, {}).mode = is_wide ? 1 : 0;

  Instruction& instruction = decoder.emit(run, outputs, values);
  instruction.space = decoder.space_of(address).value_or(space);
  instruction.offset = address.bits;
  instruction.is_strong = ordering >= 0;
  return instruction;
}

Handler loading(Type type) {
  type.bits = static_cast<std::uint8_t>(type.bytes() * 8);
  if (type.bits > 8) return with_integer(type, []<class T>(T) -> Handler { return load<T>; });
  return type.is_signed() ? load<std::int8_t> : load<std::uint8_t>;
}

Handler storing(Type type) {
  const std::array<Handler, 4> by_size{store<std::uint8_t>, store<std::uint16_t>,
                                       store<std::uint32_t>, store<Word>};
  return by_size[std::countr_zero(static_cast<unsigned>(type.bytes()))];
}

bool is_compare_and_swap(const Instruction& instruction) {
  return instruction.run == atomic && instruction.mode == kCompares;
}

Combination take_combination(Decoder& decoder) {
  const Type type = decoder.type();
  if (type.is_float()) {
    decoder.require_one({"add"});
    decoder.take("noftz");
    return type.bits == 16
               ? (type.kind == Type::Kind::bfloat ? add_halves<true> : add_halves<false>)
           : type == kFloat ? add_floats<float>
                            : add_floats<double>;
  }
  const int operation =
      decoder.require_one({"add", "and", "or", "xor", "exch", "cas", "min", "max", "inc", "dec"});
  return with_integer(type, [&]<class T>(T) {
    return std::array<Combination, 10>{
        [](Word old, Word a, Word) { return old + a; },
        [](Word old, Word a, Word) { return old & a; },
        [](Word old, Word a, Word) { return old | a; },
        [](Word old, Word a, Word) { return old ^ a; },
        [](Word, Word a, Word) { return a; },
        [](Word old, Word a, Word b) { return T(old) == T(a) ? b : old; },
        [](Word old, Word a, Word) { return T(a) < T(old) ? a : old; },
        [](Word old, Word a, Word) { return T(a) > T(old) ? a : old; },
        [](Word old, Word a, Word) { return T(old) >= T(a) ? 0 : old + 1; },
        [](Word old, Word a, Word) { return T(old) == 0 || T(old) > T(a) ? a : old - 1; },
    }[operation];
  });
}

bool decode_memory(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name == "ld" || name == "ldu") {
    decode_load(decoder);
  } else if (name == "st") {
    decode_store(decoder);
  } else if (name == "atom" || name == "red") {
    decode_atomic(decoder);
  } else if (name == "cvta") {
    decode_address_conversion(decoder);
  } else if (name == "isspacep") {
    const Space space = take_space(decoder);
    decoder.emit(
        lanewise([](Word address, Word window) { return address >> kSpaceShift == window; }),
        {decoder.output()},
        {decoder.input(1),
         decoder.constant(space == Space::global ? 0 : static_cast<Word>(space))});
  } else if (name == "membar" || name == "fence") {
    decoder.take_one({"sc", "acq_rel", "acquire", "release"});
    decoder.emit(fence, {}, {}).mode = take_scope(decoder) ? 1 : 0;
  } else if (name == "trap") {
    decoder.emit(trap, {}, {});
  } else if (name == "createpolicy") {
    decoder.ignore({""});  // A cache policy changes no result.
    decoder.emit(copy_lanes, {decoder.output()}, {decoder.constant(0)});
  } else if (name.starts_with("prefetch") || name == "applypriority" || name == "nanosleep" ||
             name == "griddepcontrol") {
    decoder.ignore({""});  // These change only when something happens.
  } else {
    return false;
  }
  return true;
}

}  // namespace embsim::ptx
