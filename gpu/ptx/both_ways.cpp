#include <algorithm>
#include <map>
#include <span>

#include "gpu/ptx/launch.h"

// A branch on garbage is harmless if both of its ways only compute, and come to the same. Compilers
// make such branches of `a[i + 1] != a[i] && i != last`, where the last element has no neighbour.
// So lanes whose condition is garbage take both ways, up to where those meet. A register in which
// the two differ is garbage from then on, and is a fault only if it is used.

namespace embsim::ptx {
namespace {

bool only_computes(const Instruction& instruction) {
  return instruction.flow == Flow::next && instruction.outputs > 0 && !instruction.stores;
}

/// The edges that lanes pass from `first` on, while they only compute and have no choice.
std::vector<Edge> way_from(const Edge& first, std::span<const Instruction> code) {
  std::vector way{first};
  while (!way.back().closes_loop) {
    const Instruction& end =
        *std::ranges::find_if_not(code.subspan(way.back().target), only_computes);
    if (end.flow != Flow::branch || end.is_guarded) break;
    way.push_back(end.taken);
  }
  return way;
}

}  // namespace

/// Returns the lanes, which then stand where the ways meet, or none if the ways do more than
/// compute.
LaneMask Warp::take_both_ways(const Instruction& branch, LaneMask lanes) {
  if (branch.flow != Flow::branch) return 0;
  const std::span code(launch.kernel.code);
  const std::vector taken = way_from(branch.taken, code), fallen = way_from(branch.fallen, code);
  const auto meeting = std::ranges::find_first_of(taken, fallen, {}, &Edge::target, &Edge::target);
  if (meeting == taken.end()) return 0;

  const auto for_each_instruction = [&](const std::vector<Edge>& way, const auto& visit) {
    for (auto edge = way.begin(); edge->target != meeting->target; ++edge) {
      for (int at = edge->target; only_computes(code[at]); ++at) visit(code[at]);
    }
  };
  struct Saved {
    Register value;
    std::uint64_t compared_bits;
  };
  std::map<Slot, Saved> other;
  const auto save = [&](const Instruction& one) {
    const std::uint64_t bits = one.type.kind == Type::Kind::predicate ? 1 : ~std::uint64_t{0};
    for (int k = 0; k < one.outputs; ++k) other[one.output(k)] = {output(one, k), bits};
  };
  const auto carry_out = [&](const Instruction& one) {
    const LaneMask some = one.is_guarded ? guarded(one, lanes) : lanes;
    if (some != 0) execute(one, some);
  };
  const Instruction* cause = at(branch.guard).undefined_by;
  for_each_instruction(taken, save);
  for_each_instruction(fallen, save);
  for_each_instruction(taken, carry_out);
  for (auto& [slot, saved] : other) std::swap(registers[slot], saved.value);
  for_each_instruction(fallen, carry_out);

  for (const auto& [slot, saved] : other) {
    Register& result = registers[slot];
    LaneMask doubtful = saved.value.undefined & lanes;
    for (int lane = 0; lane < kLanes; ++lane) {
      const bool differs =
          ((result.lanes[lane] ^ saved.value.lanes[lane]) & saved.compared_bits) != 0;
      doubtful |= differs ? bit_of(lane) : 0;
    }
    result.undefined |= doubtful;
    if (doubtful != 0) result.undefined_by = cause;
  }
  park({meeting->target, meeting->rank, lanes});
  return lanes;
}

}  // namespace embsim::ptx
