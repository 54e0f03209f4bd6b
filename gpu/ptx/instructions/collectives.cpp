#include <algorithm>

#include "gpu/ptx/instructions/lanewise.h"

// What the lanes of a warp, or the threads of a block, do together. The scheduler runs a warp's
// intrinsic once all lanes of its mask have arrived. The mask is the last input.

namespace embsim::ptx {
namespace {

using Lanes = std::array<Word, kLanes>;

/// The lanes that take part with `lane`.
LaneMask group_of(const Warp& warp, const Instruction& instruction, LaneMask lanes, int lane) {
  return lanes & static_cast<LaneMask>(warp.input(instruction, instruction.inputs - 1).lanes[lane]);
}

/// Results are gathered first, since an output may be an input too.
void store(Register& target, const Lanes& values, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) { target.lanes[lane] = values[lane]; });
}

/// A lane that reads one outside its group gets garbage, which is a fault only if it is used.
void shuffle(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Register& value = warp.input(instruction, 0);
  const Register &offsets = warp.input(instruction, 1), &limits = warp.input(instruction, 2);
  Lanes results, is_in_range;
  LaneMask absent = 0, undefined = offsets.undefined | limits.undefined;
  for_each_lane(lanes, [&](int lane) {
    const int b = static_cast<int>(offsets.lanes[lane] & 31);
    const int segment = static_cast<int>(limits.lanes[lane] >> 8 & 31);
    const int last = (lane & segment) | (static_cast<int>(limits.lanes[lane] & 31) & ~segment);
    const int wanted = std::array{lane - b, lane + b, lane ^ b,
                                  (lane & segment) | (b & ~segment)}[instruction.mode];
    is_in_range[lane] = instruction.mode == 0 ? wanted >= last : wanted <= last;
    const int source = is_in_range[lane] != 0 ? wanted : lane;
    results[lane] = value.lanes[source];
    absent |= has_lane(group_of(warp, instruction, lanes, lane), source) ? 0 : bit_of(lane);
    undefined |= has_lane(value.undefined, source) ? bit_of(lane) : 0;
  });
  Register& result = warp.output(instruction);
  store(result, results, lanes);
  set_undefined(result, lanes, undefined | absent);
  if (absent != 0) result.undefined_by = &instruction;
  if (instruction.outputs == 1) return;
  store(warp.output(instruction, 1), is_in_range, lanes);
  set_undefined(warp.output(instruction, 1), lanes, 0);
}

void vote(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const LaneMask ayes = lanes_where(warp.input(instruction, 0), lanes);
  for_each_lane(lanes, [&](int lane) {
    const LaneMask group = group_of(warp, instruction, lanes, lane), own = ayes & group;
    warp.output(instruction).lanes[lane] = std::array<Word, 4>{
        own == group, own != 0, own == group || own == 0, own}[instruction.mode];
  });
}

void match(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Lanes& values = warp.input(instruction, 0).lanes;
  const int ignored_bits = 64 - instruction.type.bits;
  Lanes results, all_match;
  for_each_lane(lanes, [&](int lane) {
    const LaneMask group = group_of(warp, instruction, lanes, lane);
    LaneMask same = 0;
    for (int other = 0; other < kLanes; ++other) {
      same |= LaneMask{(values[other] ^ values[lane]) << ignored_bits == 0} << other;
    }
    all_match[lane] = (same & group) == group;
    results[lane] = instruction.mode == 0 || all_match[lane] != 0 ? same & group : 0;
  });
  store(warp.output(instruction), results, lanes);
  if (instruction.outputs == 2) store(warp.output(instruction, 1), all_match, lanes);
}

void reduce(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Lanes values = warp.input(instruction, 0).lanes;
  for (LaneMask left = lanes; left != 0;) {
    const LaneMask group = group_of(warp, instruction, lanes, first_lane(left));
    Word total = values[first_lane(group)];
    for_each_lane(group & (group - 1),
                  [&](int lane) { total = instruction.combine(total, values[lane], 0); });
    for_each_lane(group, [&](int lane) { warp.output(instruction).lanes[lane] = total; });
    left &= ~group;
  }
}

/// Garbage in one lane's input spoils the result of all, so the others' marks are spread first.
template <Handler kRun>
void of_all_lanes(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const LaneMask undefined = warp.input(instruction, 0).undefined & lanes;
  for_each_lane(undefined == 0 ? 0 : lanes, [&](int lane) {
    if ((group_of(warp, instruction, lanes, lane) & undefined) == 0) return;
    warp.output(instruction).undefined |= bit_of(lane);
  });
  kRun(warp, instruction, lanes);
}

Instruction& emit_collective(Decoder& decoder, Handler run, std::size_t inputs, int mode) {
  if (!decoder.take("sync")) decoder.refuse();
  const std::vector slots = inputs_of(decoder, inputs);
  std::vector<Slot> outputs;
  for (const Operand& one : decoder.parts(0)) outputs.push_back(decoder.output(one));
  Instruction& instruction = decoder.emit(run, outputs, slots);
  instruction.flow = Flow::collective;
  instruction.mode = mode;
  return instruction;
}

void give_votes(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Block& block = warp.block;
  const Word result =
      std::array<Word, 3>{static_cast<Word>(block.votes), block.votes == block.voters,
                          block.votes != 0}[instruction.mode];
  for_each_lane(lanes, [&](int lane) { warp.output(instruction).lanes[lane] = result; });
}

void decode_barrier(Decoder& decoder) {
  if (decoder.has("cluster")) decoder.refuse();
  decoder.ignore({"cta", "aligned"});
  if (decoder.take("warp")) {
    decoder.require_one({"sync"});
    decoder.emit(nullptr, {}, {decoder.input(0)}).flow = Flow::warp_barrier;
    return;
  }
  const int kind = decoder.require_one({"sync", "arrive", "red"});
  const bool reduces = kind == 2;
  const std::size_t number_at = reduces ? 1 : 0;
  const bool has_count = decoder.operands() > (reduces ? 3 : 1);
  std::vector inputs{decoder.input(number_at),
                     has_count ? decoder.input(number_at + 1) : decoder.constant(0)};
  if (reduces) {
    inputs.push_back(decoder.input(decoder.operands() - 1));
    Instruction& instruction = decoder.emit(give_votes, {decoder.output()}, inputs);
    instruction.flow = Flow::barrier;
    instruction.mode = decoder.require_one({"popc", "and", "or"});
  } else {
    decoder.emit(nullptr, {}, inputs).flow = kind == 0 ? Flow::barrier : Flow::arrival;
  }
}

void active_mask(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) { warp.output(instruction).lanes[lane] = lanes; });
}

}  // namespace

bool decode_collective(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name == "shfl") {
    emit_collective(decoder, shuffle, 4, decoder.require_one({"up", "down", "bfly", "idx"}))
        .tracks_undefined = true;
  } else if (name == "vote") {
    emit_collective(decoder, of_all_lanes<vote>, 2,
                    decoder.require_one({"all", "any", "uni", "ballot"}));
  } else if (name == "match") {
    emit_collective(decoder, of_all_lanes<match>, 2, decoder.require_one({"any", "all"}));
  } else if (name == "redux") {
    const auto combine = take_combination(decoder);
    emit_collective(decoder, of_all_lanes<reduce>, 2, 0).combine = combine;
  } else if (name == "bar" || name == "barrier") {
    decode_barrier(decoder);
  } else if (name == "activemask") {
    decoder.emit(active_mask, {decoder.output()}, {});
  } else {
    return false;
  }
  return true;
}

}  // namespace embsim::ptx
