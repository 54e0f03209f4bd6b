#include "gpu/ptx/instructions/memory.h"

// `ldmatrix` and `stmatrix`, which Triton uses to deal a tile out to the lanes in another order.
// They move matrices of 8 by 8 halfwords in shared memory. Eight lanes give the addresses of a
// matrix's rows, and each lane of the warp holds two of its elements. Here the lanes first exchange
// the addresses, and then each makes an ordinary load or store.

namespace embsim::ptx {
namespace {

constexpr int kRows = 8, kRowBytes = 16;
constexpr Type kPair{Type::Kind::bits, 32}, kElement{Type::Kind::bits, 16};

/// Gives each lane the address of its pair of elements, or of one of them if the matrix is
/// transposed. `mode` is the lane that has the address of the first lane's row.
template <bool kIsTransposed>
void find_elements(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  if (lanes != kAllLanes) {
    warp.fail(instruction, first_lane(lanes), "moves a matrix with only part of its warp",
              "all 32 lanes must take part");
  }
  const Register& rows = warp.input(instruction, 0);
  for (int lane = 0; lane < kLanes; ++lane) {
    const int giver = instruction.mode + (kIsTransposed ? lane % 4 * 2 : lane / 4);
    warp.require_defined(instruction, rows, bit_of(giver), "takes an address from");
    const Word row = rows.lanes[giver] + instruction.offset;
    if (row % kRowBytes != 0) {
      warp.fail(instruction, giver, "gives a misaligned row of a matrix",
                "a row must start at a multiple of 16 bytes");
    }
    warp.output(instruction).lanes[lane] = row + (kIsTransposed ? lane / 4 * 2 : lane % 4 * 4);
  }
  warp.output(instruction).undefined = 0;
}

/// The addresses of what each lane moves: one for each matrix, or two if they are transposed.
std::vector<Slot> emit_addresses(Decoder& decoder, const Operand& rows, int matrices,
                                 bool is_transposed) {
  std::vector<Slot> addresses;
  for (int matrix = 0; matrix < matrices; ++matrix) {
    for (int half = 0; half < (is_transposed ? 2 : 1); ++half) {
      Instruction& find =
          decoder.emit(is_transposed ? find_elements<true> : find_elements<false>,
                       {decoder.temporary()}, {decoder.input(rows), decoder.constant(kAllLanes)});
      find.flow = Flow::collective;
      find.mode = matrix * kRows + half;
      find.offset = rows.bits;
      addresses.push_back(find.output(0));
    }
  }
  return addresses;
}

}  // namespace

bool decode_matrix_move(Decoder& decoder) {
  const bool stores = decoder.name() == "stmatrix";
  if ((!stores && decoder.name() != "ldmatrix") || !decoder.take("m8n8")) return false;
  decoder.ignore({"sync", "aligned"});
  const int matrices = 1 << decoder.require_one({"x1", "x2", "x4"});
  const bool is_transposed = decoder.take("trans");
  const Operand& rows = decoder.operand(stores ? 0 : 1);
  const auto values = decoder.parts(stores ? 1 : 0);
  if (std::ssize(values) != matrices) decoder.refuse();
  const Space space = decoder.space_of(rows).value_or(take_space(decoder));
  const std::vector addresses = emit_addresses(decoder, rows, matrices, is_transposed);

  auto address = addresses.begin();
  const auto move = [&](Type type, Slot value) {
    Instruction& access = stores ? decoder.emit(storing(type), {}, {*address++, value})
                                 : decoder.emit(loading(type), {value}, {*address++});
    access.space = space;
    access.stores = stores;
    access.tracks_undefined = true;
    return value;
  };
  for (const Operand& value : values) {
    if (!is_transposed) {
      move(kPair, stores ? decoder.input(value) : decoder.output(value));
    } else if (stores) {
      const Slot pair = move(kElement, decoder.input(value));
      move(kElement, decoder.compute(lanewise([](Word both) { return both >> 16; }), {pair}));
    } else {
      decoder.emit(lanewise([](Word low, Word high) { return high << 16 | low; }),
                   {decoder.output(value)},
                   {move(kElement, decoder.temporary()), move(kElement, decoder.temporary())});
    }
  }
  return true;
}

}  // namespace embsim::ptx
