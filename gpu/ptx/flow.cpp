#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "gpu/ptx/decoder.h"

// A GPU lets lanes that have diverged run apart, and joins them again where their ways meet. The
// interpreter gets the same from an order of the basic blocks: it always runs the lanes that are
// earliest in that order, so the others wait where those will arrive. The order is topological,
// with each loop's blocks kept together. An edge back to a loop's head ranks after all of that
// loop, so that lanes begin each round together.

namespace embsim::ptx {
namespace {

bool ends_block(const Instruction& instruction) {
  return instruction.flow == Flow::branch || instruction.flow == Flow::exit;
}

/// Ends every basic block with a branch or an exit. Returns the first instruction of each block,
/// and then the code's size.
std::vector<int> close_blocks(std::vector<Instruction>& code) {
  std::vector<bool> is_target(code.size());
  for (const Instruction& one : code) {
    if (one.flow == Flow::branch) is_target[one.taken.target] = true;
  }
  std::vector<Instruction> closed;
  std::vector<int> moved_to, starts{0};
  for (int i = 0; i < std::ssize(code); ++i) {
    if (i > 0 && is_target[i] && !ends_block(code[i - 1])) {
      closed.push_back({.flow = Flow::branch, .site = code[i].site, .taken = {i}});
    }
    moved_to.push_back(static_cast<int>(closed.size()));
    closed.push_back(code[i]);
  }
  for (int i = 0; i < std::ssize(closed); ++i) {
    Instruction& one = closed[i];
    if (ends_block(one)) starts.push_back(i + 1);
    if (one.flow != Flow::branch) continue;
    one.taken.target = moved_to[one.taken.target];
    one.fallen.target = one.is_guarded ? i + 1 : one.taken.target;
  }
  code = std::move(closed);
  return starts;
}

class EdgeRanker {
 public:
  EdgeRanker(Kernel& kernel, const std::vector<int>& starts)
      : kernel_(kernel), starts_(starts), ranks_(starts.size() - 1) {}

  void rank_all() {
    std::vector<int> all(ranks_.size());
    std::iota(all.begin(), all.end(), 0);
    rank(all);
    for (const int block : all) {
      for (Edge* edge : open_edges(block)) edge->rank = ranks_[block_of(*edge)];
    }
  }

 private:
  /// Tarjan's search for the strongly connected components among some blocks.
  struct Search {
    std::map<int, int> low{};  ///< For each of the blocks; 0 until it is visited.
    std::vector<int> stack{};
    std::vector<std::vector<int>> components{};  ///< Latest first, each with its head in front.
    int visits = 0;
  };

  int block_of(const Edge& edge) const {
    return static_cast<int>(std::ranges::lower_bound(starts_, edge.target) - starts_.begin());
  }

  /// A block's edges, without those that are known to close a loop.
  std::vector<Edge*> open_edges(int block) {
    Instruction& last = kernel_.code[starts_[block + 1] - 1];
    std::vector<Edge*> edges;
    for (Edge* edge : {&last.taken, &last.fallen}) {
      if (last.flow == Flow::branch && !edge->closes_loop) edges.push_back(edge);
    }
    return edges;
  }

  void visit(int block, Search& search) {
    const int number = search.low[block] = ++search.visits;
    const auto depth = std::ssize(search.stack);
    search.stack.push_back(block);
    for (const Edge* edge : open_edges(block)) {
      const auto next = search.low.find(block_of(*edge));
      if (next == search.low.end()) continue;
      if (next->second == 0) visit(next->first, search);
      search.low[block] = std::min(search.low[block], next->second);
    }
    if (search.low[block] != number) return;
    search.components.emplace_back(search.stack.begin() + depth, search.stack.end());
    for (const int member : search.components.back()) search.low[member] = kDone;
    search.stack.resize(depth);
  }

  void rank(const std::vector<int>& blocks) {
    Search search;
    for (const int block : blocks) search.low[block] = 0;
    for (const int block : blocks) {
      if (search.low[block] == 0) visit(block, search);
    }
    for (const std::vector<int>& component : search.components | std::views::reverse) {
      std::vector<Edge*> to_head;
      for (const int block : component) {
        std::ranges::copy_if(open_edges(block), std::back_inserter(to_head),
                             [&](const Edge* edge) { return block_of(*edge) == component[0]; });
      }
      if (to_head.empty()) {
        ranks_[component[0]] = next_rank_++;
        continue;
      }
      for (Edge* edge : to_head) edge->closes_loop = true;
      rank(component);
      for (Edge* edge : to_head) edge->rank = next_rank_;
      ++next_rank_;
      kernel_.polls |= only_polls(component);
    }
  }

  bool only_polls(const std::vector<int>& loop) const {
    bool polls = false;
    for (const int block : loop) {
      for (int i = starts_[block]; i < starts_[block + 1]; ++i) {
        const Instruction& one = kernel_.code[i];
        if (one.space != Space::generic && one.space != Space::global) continue;
        if (one.stores) return false;
        polls |= one.is_strong;
      }
    }
    return polls;
  }

  static constexpr int kDone = std::numeric_limits<int>::max();
  Kernel& kernel_;
  const std::vector<int>& starts_;
  std::vector<int> ranks_;
  int next_rank_ = 0;
};

/// Calls `visit(slot, is_output)` for each register of an instruction, with the inputs first.
template <class Visit>
void for_each_register(Instruction& instruction, const Visit& visit) {
  if (instruction.is_guarded) visit(instruction.guard, false);
  for (int k = instruction.outputs + instruction.inputs - 1; k >= 0; --k) {
    if (instruction.slots[k] >= 0) visit(instruction.slots[k], k < instruction.outputs);
  }
}

/// PTX has thousands of registers, which would not fit the processor's caches. Most are written and
/// read within one basic block, and those give their slot back after their last use.
void share_slots(Kernel& kernel) {
  struct Use {
    int block = -1;
    int last = 0;
    bool is_brief = false;
    Slot slot = -1;
  };
  std::vector<Use> uses(kernel.registers);
  for (int i = 0, block = 0; i < std::ssize(kernel.code); ++i) {
    Instruction& instruction = kernel.code[i];
    for_each_register(instruction, [&](Slot slot, bool is_output) {
      Use& use = uses[slot];
      use.is_brief =
          use.block < 0 ? is_output && !instruction.is_guarded : use.is_brief && use.block == block;
      use.block = block;
      use.last = i;
    });
    block += ends_block(instruction) ? 1 : 0;
  }

  kernel.registers = 0;
  std::vector<Slot> idle, ending;
  for (int i = 0; i < std::ssize(kernel.code); ++i) {
    for_each_register(kernel.code[i], [&](Slot& slot, bool is_output) {
      Use& use = uses[slot];
      kernel.code[i].merges |= is_output && !use.is_brief;
      if (use.slot < 0 && use.is_brief && !idle.empty()) {
        use.slot = idle.back();
        idle.pop_back();
      } else if (use.slot < 0) {
        use.slot = kernel.registers++;
      }
      if (use.last == i && std::exchange(use.is_brief, false)) ending.push_back(use.slot);
      slot = use.slot;
    });
    idle.insert(idle.end(), ending.begin(), ending.end());
    ending.clear();
  }
}

}  // namespace

void analyse_flow(Kernel& kernel) {
  const std::vector<int> starts = close_blocks(kernel.code);
  EdgeRanker(kernel, starts).rank_all();
  share_slots(kernel);
}

}  // namespace embsim::ptx
