#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "embsim/ptx.h"
#include "gpu/ptx/syntax.h"

// A kernel as the interpreter runs it: calls are inlined, names are resolved, and each instruction
// points to the function that carries it out for a whole warp.

namespace embsim::ptx {

/// A set of a warp's lanes, with a bit for each.
using LaneMask = std::uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

constexpr LaneMask bit_of(int lane) { return LaneMask{1} << lane; }
constexpr bool has_lane(LaneMask lanes, int lane) { return (lanes & bit_of(lane)) != 0; }
constexpr int first_lane(LaneMask lanes) { return std::countr_zero(lanes); }

template <class Visit>
void for_each_lane(LaneMask lanes, const Visit& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(first_lane(lanes));
}

struct Instruction;
struct Warp;

/// One register of every lane of a warp. A value of fewer than 64 bits lies in the low ones, and
/// its readers ignore the others. A predicate is the lowest bit.
struct alignas(16) Register {
  const Instruction* undefined_by = nullptr;  ///< The load or shuffle that `undefined` stems from.
  LaneMask undefined = 0;                     ///< The lanes whose value is garbage.
  int trips = 0;                              ///< The chain of global loads that the value ends.
  std::array<std::uint64_t, kLanes> lanes{};
};

/// The lanes in which a predicate holds, of those given.
inline LaneMask lanes_where(const Register& predicate, LaneMask lanes) {
  LaneMask holds = 0;
#pragma GCC unroll 32
  for (int lane = 0; lane < kLanes; ++lane) {
    holds |= static_cast<LaneMask>(predicate.lanes[lane] & 1) << lane;
  }
  return holds & lanes;
}

/// A register's index in its warp, or for a constant, the complement of its index in the kernel.
using Slot = std::int32_t;

using Handler = void (*)(Warp&, const Instruction&, LaneMask);
/// What an atomic makes of the old value and its operands.
using Combination = std::uint64_t (*)(std::uint64_t old, std::uint64_t a, std::uint64_t b);

/// What the scheduler does at an instruction.
enum class Flow : std::uint8_t {
  next,        ///< Runs the handler, and goes on.
  branch,      ///< Sends the lanes whose guard holds along `taken`, and the others along `fallen`.
  exit,        ///< Ends the lanes.
  collective,  ///< Waits for the lanes that the last input names, and then runs the handler.
  warp_barrier,  ///< Waits for those lanes at any such instruction, and orders their accesses.
  /// Waits at one of the block's barriers, and then runs the handler if there is one. The first
  /// inputs are the barrier's number and its count of threads, which is 0 for the whole block.
  barrier,
  arrival,  ///< Arrives at such a barrier, and goes on without waiting.
};

/// How an instruction depends on the loads that its inputs come from.
enum class Dependence : std::uint8_t {
  forwards,  ///< A move, which compiles to nothing and so does not wait.
  waits,     ///< The instruction waits for them, but later loads may be issued before it.
  blocks,    ///< A branch or a store, which no later load passes.
};

/// A way out of a basic block.
struct Edge {
  int target = 0;
  /// Of the lanes that have diverged, those on the edge of the least rank run first.
  int rank = 0;
  bool closes_loop = false;
};

struct Instruction {
  Slot output(int k) const { return slots[k]; }
  Slot input(int k) const { return slots[outputs + k]; }

  Handler run = nullptr;
  Flow flow = Flow::next;
  Dependence dependence = Dependence::waits;
  bool is_counted = false;        ///< One instruction of PTX may become several, and counts once.
  bool tracks_undefined = false;  ///< The handler itself marks the undefined lanes of its outputs.
  bool merges = false;  ///< An output keeps what other lanes wrote, and so still waits for that.
  bool is_guarded = false;
  bool guard_is_negated = false;
  std::uint8_t outputs = 0;
  std::uint8_t inputs = 0;
  Slot guard = 0;
  std::array<Slot, 9> slots{};
  int site = 0;  ///< Where the instruction stands, for `site_at`.

  // The rest is for some instructions only.
  Type type{};
  Space space = Space::generic;
  bool is_strong = false;  ///< The access is atomic or volatile, and races with no other such one.
  bool stores = false;
  bool is_async = false;  ///< The store is in flight until its thread waits for it.
  /// An atomic on a vector is an instruction for each element. The first has the vector's length
  /// here, and the others have 0.
  std::uint8_t vector_length = 1;
  int mode = 0;
  std::uint64_t offset = 0;
  Handler inner = nullptr;  ///< What a handler that sets the rounding mode runs.
  Combination combine = nullptr;
  Edge taken{}, fallen{};
};

/// A variable in shared or local memory, or a parameter.
struct Variable {
  std::string name;
  std::int64_t bytes;
  bool is_reserved = false;  ///< CUDA provides it, beside what a kernel may ask for.
};

// Each such variable has a range of addresses to itself, with room on both sides, so that an access
// out of its bounds meets no other. A generic address has the state space in its top byte.
inline constexpr int kVariableBits = 20;
inline constexpr int kSpaceShift = 56;

constexpr std::uint64_t address_of_variable(std::uint64_t index) {
  return (2 * index + 1) << (kVariableBits - 1);
}

/// The distance between two threads' copies of a local variable, which keeps each aligned.
constexpr std::int64_t local_stride(std::int64_t bytes) { return (bytes + 31) / 32 * 32; }

struct Kernel {
  std::string symbol;  ///< The name in the PTX.
  std::string name;    ///< The name in the source, without its namespace and parameters.
  std::int64_t most_threads = 0;
  bool needs_most_threads = false;
  std::vector<Instruction> code{};
  std::vector<Register> constants{};
  int registers = 0;
  std::vector<Variable> parameters{}, locals{};
  /// The first of these is the dynamic shared memory, whose size the launch gives.
  std::vector<Variable> shared{{"dynamic shared memory", 0}};
  /// Whether a loop does nothing but watch global memory, as CUB's scan does for earlier blocks.
  bool polls = false;
};

/// A place in a program, for messages.
struct Site {
  std::string actor;  ///< Such as "kernel forward" or "a copy".
  std::string line;   ///< Such as "forward.cu:31". It is empty outside kernels.
};

int add_site(Site site);
const Site& site_at(int index);

}  // namespace embsim::ptx
