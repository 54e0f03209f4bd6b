#include <algorithm>
#include <span>

#include "gpu/ptx/launch.h"

// Runs one warp. Its lanes lie on one path, or on several once they diverge. The path of the least
// rank runs (see flow.cpp), and paths that reach the same instruction become one.

namespace embsim::ptx {
namespace {

using State = Path::State;

const Register& members_of(const Warp& warp, const Instruction& instruction) {
  return warp.input(instruction, instruction.inputs - 1);
}

}  // namespace

Warp::Warp(Block& owner, int number)
    : block(owner),
      launch(owner.launch),
      index(number),
      constants(launch.kernel.constants.data()),
      registers(launch.kernel.registers) {}

void Warp::start(LaneMask lanes) {
  live = lanes;
  paths.assign(1, {0, 0, lanes});
  work = {};
  round = round_before_ = {};
  acquired = 0;
  heard = {};
  copies.clear();
  for (Register& one : registers) one.undefined = one.trips = 0;
}

Warp::Pause Warp::run(int branches) {
  while (branches > 0) {
    if (paths.empty()) return Pause::exited;
    // Polling paths take turns, as each goes to the back when it is parked.
    const auto next = std::ranges::min_element(paths, {}, [](const Path& path) {
      return std::pair(path.state, path.state == State::ready ? path.rank : 0);
    });
    if (next->state > State::polling) {
      if (paths.size() > 1 || next->state != State::waits_for_block) fail_divergent();
      return Pause::at_barrier;
    }
    const Path path{next->position, next->rank, next->lanes};
    paths.erase(next);
    if (!advance(path, branches)) return Pause::spinning;
  }
  return paths.empty() ? Pause::exited : Pause::yielded;
}

void Warp::leave_barrier() {
  const Instruction& passed = barrier();
  Path& path = paths.front();
  ++path.position;
  path.state = State::ready;
  if (passed.run != nullptr) execute(passed, path.lanes);
}

/// Runs a path until it splits, waits or ends. Returns false if it was found to spin.
bool Warp::advance(Path path, int& branches) {
  const Instruction* code = launch.kernel.code.data();
  for (;;) {
    const Instruction& instruction = code[path.position];
    count(instruction, path.lanes);
    if (instruction.is_guarded && (at(instruction.guard).undefined & path.lanes) != 0) {
      path.lanes &= ~take_both_ways(instruction, at(instruction.guard).undefined & path.lanes);
    }
    const LaneMask lanes = instruction.is_guarded ? guarded(instruction, path.lanes) : path.lanes;
    switch (instruction.flow) {
      case Flow::next:
        if (lanes != 0) execute(instruction, lanes);
        ++path.position;
        if (instruction.is_strong && launch.machine.schedule.chance(0.5)) {
          // Other warps may come between two atomics, as they do on a GPU.
          branches = 0;
          park(path);
          return true;
        }
        break;

      case Flow::branch: {
        if (instruction.is_guarded) work.trips = std::max(work.trips, at(instruction.guard).trips);
        if (instruction.dependence == Dependence::blocks) work.blocking_trips = work.trips;
        const bool repeats = (lanes != 0 && instruction.taken.closes_loop) ||
                             (lanes != path.lanes && instruction.fallen.closes_loop);
        const State state = repeats ? end_round(instruction, path.lanes) : State::ready;
        const auto along = [&](const Edge& edge, LaneMask some) {
          return Path{edge.target, edge.rank, some, edge.closes_loop ? state : State::ready};
        };
        const Path taken = along(instruction.taken, lanes);
        const Path fallen = along(instruction.fallen, path.lanes & ~lanes);
        if (--branches > 0 && state == State::ready && paths.empty() &&
            (lanes == 0 || lanes == path.lanes)) {
          path = lanes == 0 ? fallen : taken;
          break;
        }
        park(taken);
        park(fallen);
        return !std::exchange(is_spinning_, false);
      }

      case Flow::exit:
        live &= ~lanes;
        release_collectives();
        return true;

      case Flow::collective:
      case Flow::warp_barrier: {
        const Register& members = members_of(*this, instruction);
        require_defined(instruction, members, lanes, "takes a mask from");
        bool is_complete = true;
        for_each_lane(lanes, [&](int lane) {
          awaited_[lane] = static_cast<LaneMask>(members.lanes[lane]);
          is_complete &= (awaited_[lane] & live) == lanes;
        });
        if (is_complete) {
          instruction.flow == Flow::collective ? execute(instruction, lanes) : synchronize(lanes);
          ++path.position;
          break;
        }
        path.state = State::waits_for_lanes;
        park(path);
        release_collectives();
        return true;
      }

      case Flow::barrier:
      case Flow::arrival:
        path.state = State::waits_for_block;
        park(path);
        return true;
    }
  }
}

LaneMask Warp::guarded(const Instruction& instruction, LaneMask lanes) const {
  const Register& guard = at(instruction.guard);
  require_defined(instruction, guard, lanes, "branches on");
  const LaneMask holds = lanes_where(guard, lanes);
  return lanes & (instruction.guard_is_negated ? ~holds : holds);
}

void Warp::count(const Instruction& instruction, LaneMask lanes) {
  if (!instruction.is_counted) return;
  ++work.instructions;
  work.lane_instructions += lanes == kAllLanes ? kLanes : std::popcount(lanes);
}

void Warp::execute(const Instruction& instruction, LaneMask lanes) {
  int trips = instruction.is_guarded ? at(instruction.guard).trips : 0;
  LaneMask undefined = 0;
  const Instruction* undefined_by = nullptr;
  for (int k = 0; k < instruction.inputs; ++k) {
    const Register& value = input(instruction, k);
    trips = std::max(trips, value.trips);
    if ((value.undefined & lanes) != 0) {
      undefined |= value.undefined & lanes;
      undefined_by = value.undefined_by;
    }
  }
  if (instruction.dependence != Dependence::forwards) work.trips = std::max(work.trips, trips);
  if (instruction.dependence == Dependence::blocks) work.blocking_trips = work.trips;
  const bool merges = instruction.merges && lanes != live;
  const int of_other_lanes = merges ? output(instruction).trips : 0;
  for (int k = 0; k < instruction.outputs; ++k) {
    Register& result = output(instruction, k);
    result.trips = trips;
    if (undefined != 0) result.undefined_by = undefined_by;
    if (!instruction.tracks_undefined) result.undefined = (result.undefined & ~lanes) | undefined;
  }
  instruction.run(*this, instruction, lanes);
  if (merges) output(instruction).trips = std::max(output(instruction).trips, of_other_lanes);
}

/// A round of a loop spins if it read what the round before did, and changed nothing. Such a round
/// only waits, for as long as the schedule makes it, so it is not counted. A loop that rereads an
/// atomic while it does other work may be waiting too, so now and then it lets other paths run.
State Warp::end_round(const Instruction& branch, LaneMask lanes) {
  constexpr std::int64_t kEndless = std::int64_t{1} << 30;
  constexpr int kPatience = 256;
  if (work.instructions > kEndless) {
    fail(branch, first_lane(lanes), "is still in this loop after a billion instructions",
         "check its condition; a flag that another thread sets must be volatile or atomic");
  }
  if (round.polled == 0) return State::ready;
  retries_ = round.polled == round_before_.polled ? retries_ + 1 : 0;
  is_spinning_ = retries_ > 0 && round.loaded == round_before_.loaded && !round.has_changed_memory;
  if (is_spinning_) work = work_before_;
  work_before_ = work;
  round_before_ = std::exchange(round, {});
  return is_spinning_ || retries_ % kPatience == kPatience - 1 ? State::polling : State::ready;
}

void Warp::park(const Path& path) {
  if (path.lanes == 0) return;
  const auto same = std::ranges::find_if(paths, [&](const Path& other) {
    return other.position == path.position && other.state == path.state;
  });
  if (same == paths.end()) return paths.push_back(path);
  same->lanes |= path.lanes;
}

/// Runs each warp intrinsic at which all the live lanes of a mask have arrived.
void Warp::release_collectives() {
  const auto& code = launch.kernel.code;
  const auto waits_at = [&](const Path& path, Flow flow) {
    return path.state == State::waits_for_lanes && code[path.position].flow == flow;
  };
  // Gives those of the lanes whose whole group is among them, and calls `visit` on each group.
  const auto complete = [&](LaneMask present, const auto& visit) {
    LaneMask ready = 0;
    for (LaneMask left = present; left != 0;) {
      const LaneMask members = awaited_[first_lane(left)];
      LaneMask group = 0;
      for_each_lane(left, [&](int lane) { group |= awaited_[lane] == members ? bit_of(lane) : 0; });
      left &= ~group;
      if (group != (members & live)) continue;
      ready |= group;
      visit(group);
    }
    return ready;
  };

  LaneMask at_warp_barriers = 0;
  for (const Path& path : paths) {
    at_warp_barriers |= waits_at(path, Flow::warp_barrier) ? path.lanes : 0;
  }
  LaneMask ready = complete(at_warp_barriers, [&](LaneMask group) { synchronize(group); });
  for (const Path& path : paths) {
    if (!waits_at(path, Flow::collective)) continue;
    const LaneMask lanes = complete(path.lanes, [](LaneMask /*group*/) {});
    if (lanes != 0) execute(code[path.position], lanes);
    ready |= lanes;
  }
  std::vector<Path> released;
  for (Path& path : paths) {
    if (path.state != State::waits_for_lanes) continue;
    released.push_back({path.position + 1, path.rank, path.lanes & ready});
    path.lanes &= ~ready;
  }
  for (const Path& path : released) park(path);
  std::erase_if(paths, [](const Path& path) { return path.lanes == 0; });
}

void Warp::synchronize(LaneMask lanes) {
  if (lanes == live) {
    synced = launch.machine.now;
    return;
  }
  synced_with_.resize(kLanes);
  const std::array known = known_to(lanes);
  for_each_lane(lanes, [&](int lane) { synced_with_[lane] = known; });
}

std::array<Time, kLanes> Warp::known_to(LaneMask lanes) const {
  std::array<Time, kLanes> known{};
  known.fill(synced);
  for_each_lane(lanes, [&](int lane) {
    known[lane] = launch.machine.now;
    if (synced_with_.empty()) return;
    std::ranges::transform(known, synced_with_[lane], known.begin(), std::ranges::max);
  });
  return known;
}

void BlockClock::merge(const BlockClock& other) {
  acquired = std::max(acquired, other.acquired);
  if (other.of_threads.empty()) return;
  of_threads.resize(other.of_threads.size());
  std::ranges::transform(of_threads, other.of_threads, of_threads.begin(), std::ranges::max);
}

void Warp::tell(BlockClock& clock, LaneMask lanes) const {
  clock.merge(heard);
  clock.acquired = std::max(clock.acquired, acquired);
  clock.of_threads.resize(block.warps.size() * kLanes);
  const auto own = std::span(clock.of_threads).subspan(thread_of(0), kLanes);
  std::ranges::transform(own, known_to(lanes), own.begin(), std::ranges::max);
}

void Warp::hear(const BlockClock& clock) {
  heard.merge(clock);
  acquired = std::max(acquired, clock.acquired);
}

/// Which atomic carried the news is not tracked: any that this warp read after the fence will do.
bool Warp::is_published(Access access) const {
  const auto fences = launch.releases.find(access.block());
  if (fences == launch.releases.end()) return false;
  const int thread = access.thread();
  return std::ranges::any_of(fences->second, [&](const Release& fence) {
    const bool is_known =
        access.time() <= fence.of_block || fence.of_others.knows(access) ||
        (thread / kLanes == fence.warp && access.time() <= fence.of_lanes[thread % kLanes]);
    return is_known && fence.time < acquired &&
           (fence.leaves_block || fences->first == block.index);
  });
}

}  // namespace embsim::ptx
