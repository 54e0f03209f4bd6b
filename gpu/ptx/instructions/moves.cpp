#include <algorithm>

#include "gpu/ptx/instructions/lanewise.h"

// Instructions that move values without arithmetic, and the special registers.

namespace embsim::ptx {
namespace {

/// Joins the inputs, lowest first. `mode` is the width of each. A struct's padding may be among
/// them, so the result is garbage only where all of them are.
void pack(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Word mask = (Word{1} << instruction.mode) - 1;
  Register& result = warp.output(instruction);
  LaneMask undefined = kAllLanes;
  for (int k = 0; k < instruction.inputs; ++k) undefined &= warp.input(instruction, k).undefined;
  for_each_lane(lanes, [&](int lane) {
    Word whole = 0;
    for (int k = 0; k < instruction.inputs; ++k) {
      whole |= (warp.input(instruction, k).lanes[lane] & mask) << k * instruction.mode;
    }
    result.lanes[lane] = whole;
  });
  set_undefined(result, lanes, undefined);
}

void unpack(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) {
    const Word whole = warp.input(instruction, 0).lanes[lane];
    for (int k = 0; k < instruction.outputs; ++k) {
      warp.output(instruction, k).lanes[lane] = whole >> k * instruction.mode;
    }
  });
}

/// Garbage in the input that is not chosen does no harm.
void select(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Register &a = warp.input(instruction, 0), &b = warp.input(instruction, 1);
  const Register& condition = warp.input(instruction, 2);
  LaneMask undefined = a.undefined | b.undefined | condition.undefined;
  if (undefined != 0) {
    const LaneMask first = lanes_where(condition, lanes);
    undefined = (a.undefined & first) | (b.undefined & ~first) | condition.undefined;
  }
  lanewise([](Word x, Word y, Word p) { return y ^ ((x ^ y) & -(p & 1)); })(warp, instruction,
                                                                            lanes);
  set_undefined(warp.output(instruction), lanes, undefined);
}

void decode_mov(Decoder& decoder) {
  const auto results = decoder.parts(0), sources = decoder.parts(1);
  std::vector<Slot> outputs, inputs;
  for (const Operand& one : sources) inputs.push_back(decoder.input(one, decoder.type()));
  for (const Operand& one : results) outputs.push_back(decoder.output(one));
  const Handler run = sources.size() > 1 ? pack : results.size() > 1 ? unpack : copy_lanes;
  Instruction& instruction = decoder.emit(run, outputs, inputs);
  instruction.dependence = Dependence::forwards;
  instruction.tracks_undefined = run == pack;
  instruction.mode =
      decoder.type().bits / static_cast<int>(std::max(results.size(), sources.size()));
}

using Special = Word (*)(const Warp& warp, int lane, int axis);

constexpr std::pair<std::string_view, Special> kSpecials[]{
    {"%tid",
     [](const Warp& warp, int lane, int axis) -> Word {
       const Extent& block = warp.launch.call.block;
       if (axis == 0 && block[1] * block[2] == 1) return warp.thread_of(lane);
       return unflatten(warp.thread_of(lane), block)[axis];
     }},
    {"%ntid", [](const Warp& warp, int, int axis) -> Word { return warp.launch.call.block[axis]; }},
    {"%ctaid",
     [](const Warp& warp, int, int axis) -> Word {
       const Extent& grid = warp.launch.call.grid;
       if (axis == 0 && grid[1] * grid[2] == 1) return warp.block.index;
       return unflatten(warp.block.index, grid)[axis];
     }},
    {"%nctaid",
     [](const Warp& warp, int, int axis) -> Word { return warp.launch.call.grid[axis]; }},
    {"%laneid", [](const Warp&, int lane, int) -> Word { return lane; }},
    {"%warpid", [](const Warp& warp, int, int) -> Word { return warp.index; }},
    {"%lanemask_eq", [](const Warp&, int lane, int) -> Word { return bit_of(lane); }},
    {"%lanemask_lt", [](const Warp&, int lane, int) -> Word { return bit_of(lane) - 1; }},
    {"%lanemask_le", [](const Warp&, int lane, int) -> Word { return ~(kAllLanes << lane << 1); }},
    {"%lanemask_ge", [](const Warp&, int lane, int) -> Word { return kAllLanes << lane; }},
    {"%lanemask_gt", [](const Warp&, int lane, int) -> Word { return kAllLanes << lane << 1; }},
    {"%dynamic_smem_size",
     [](const Warp& warp, int, int) -> Word { return warp.launch.call.dynamic_shared_bytes; }},
    {"%clock", [](const Warp& warp, int, int) -> Word { return warp.work.instructions; }},
    {"%clock64", [](const Warp& warp, int, int) -> Word { return warp.work.instructions; }},
    {"%globaltimer", [](const Warp& warp, int, int) -> Word { return warp.launch.machine.now; }},
    {"%smid",
     [](const Warp& warp, int, int) -> Word { return warp.block.index % kMultiprocessors; }},
    {"%nsmid", [](const Warp&, int, int) -> Word { return kMultiprocessors; }},
    {"WARP_SZ", [](const Warp&, int, int) -> Word { return kLanes; }},
};

/// `mode` is the index in `kSpecials`, and `offset` the axis.
void read_special(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Special value = kSpecials[instruction.mode].second;
  const auto axis = static_cast<int>(instruction.offset);
  Register& result = warp.output(instruction);
  for_each_lane(lanes, [&](int lane) { result.lanes[lane] = value(warp, lane, axis); });
}

}  // namespace

void copy_lanes(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  lanewise([](Word a) { return a; })(warp, instruction, lanes);
}

std::optional<Slot> decode_special(Decoder& decoder, std::string_view name) {
  const std::size_t dot = name.find('.');
  const auto* found =
      std::ranges::find_if(kSpecials, [&](auto one) { return one.first == name.substr(0, dot); });
  const std::size_t axis = dot == std::string_view::npos ? 0 : name.back() - 'x';
  if (found == std::end(kSpecials) || axis > 2) return std::nullopt;
  Instruction& instruction = decoder.emit(read_special, {decoder.temporary()}, {});
  instruction.mode = static_cast<int>(found - kSpecials);
  instruction.offset = axis;
  return instruction.output(0);
}

bool decode_move(Decoder& decoder) {
  if (decoder.name() == "mov") {
    decode_mov(decoder);
  } else if (decoder.name() == "selp") {
    std::vector inputs = inputs_of(decoder, 2, decoder.type());
    inputs.push_back(decoder.input(3));
    decoder.emit(select, {decoder.output()}, inputs).tracks_undefined = true;
  } else {
    return false;
  }
  return true;
}

}  // namespace embsim::ptx
