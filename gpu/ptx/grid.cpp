#include <algorithm>
#include <deque>
#include <numeric>

#include "core/base/interruption.h"
#include "core/base/text.h"
#include "gpu/ptx/launch.h"

// Runs a grid. A few blocks are resident at a time, and their warps take turns of random length.
// Blocks start in a random order. More become resident if warps spin and nothing changes, since
// what they wait for may not have started.

namespace embsim::ptx {
namespace {

using Pause = Warp::Pause;

constexpr int kResidentBlocks = 3;
constexpr int kLongestTurn = 64;  ///< In branches.
/// GPUs start blocks in nearly ascending order. A kernel that polls may count on that, as CUB's
/// scan does, so its blocks are shuffled only within runs of this many.
constexpr std::int64_t kPollingRun = 4;
/// A kernel hangs if warps spin so often while no memory changes, and no block is left to start.
constexpr int kSpinsOfAHang = 500'000;
/// The order of a large grid is drawn for this many blocks at a time, which bounds its memory.
constexpr std::int64_t kBlocksAtOnce = 1 << 20;

/// Shuffles the blocks that come next, once so many have started.
std::vector<std::int64_t> starting_order(Launch& launch, std::int64_t started) {
  std::vector<std::int64_t> order(std::min(volume(launch.call.grid) - started, kBlocksAtOnce));
  std::iota(order.begin(), order.end(), started);
  for (std::int64_t i = 0; i < std::ssize(order); ++i) {
    const std::int64_t first = launch.kernel.polls ? i - i % kPollingRun : 0;
    std::swap(order[i], order[launch.machine.schedule.between(first, i)]);
  }
  return order;
}

/// The count of threads that a warp's barrier names, which is 0 for the whole block.
int count_of(const Warp& warp) {
  return static_cast<int>(warp.input(warp.barrier(), 1).lanes[first_lane(warp.live)]);
}

int all_threads(const Block& block) { return static_cast<int>(block.warps.size()) * kLanes; }

/// Counts the votes at a barrier. Warps may wait at different instructions only if those name a
/// count of threads.
void count_votes(Block& block, const Barrier& barrier) {
  const Instruction* common = nullptr;
  block.votes = block.voters = 0;
  for_each_lane(barrier.waiting, [&](int index) {
    const Warp& warp = block.warps[index];
    const Instruction& here = warp.barrier();
    if (count_of(warp) == 0) {
      if (common != nullptr && common != &here) {
        warp.fail(here, first_lane(warp.live),
                  "waits at this barrier, while other threads wait at the one at " +
                      site_at(common->site).line,
                  "all threads of a block must reach the same barrier");
      }
      common = &here;
    }
    if (here.outputs == 0) return;
    const Register& vote = warp.input(here, 2);
    warp.require_defined(here, vote, warp.live, "votes with");
    block.voters += std::popcount(warp.live);
    block.votes += std::popcount(lanes_where(vote, warp.live));
  });
}

[[noreturn]] void fail_deadlock(const Block& block) {
  const auto* stuck = std::ranges::find_if(block.barriers, &Barrier::waiting);
  const Warp& warp = block.warps[first_lane(stuck->waiting)];
  warp.fail(warp.barrier(), first_lane(warp.live),
            fmt::format("waits forever at barrier {}, which only {} of its {} threads reach",
                        stuck - block.barriers.data(), stuck->arrived, stuck->threads),
            "check the barrier's number and its count of threads");
}

class Scheduler {
 public:
  explicit Scheduler(Launch& launch) : launch_(launch) {}

  void run() {
    for (int k = 0; k < kResidentBlocks; ++k) add_block();
    Random& random = launch_.machine.schedule;
    for (std::int64_t spins = 0, changes = 0; !runnable_.empty();) {
      std::swap(runnable_[random.below(std::ssize(runnable_))], runnable_.back());
      if (launch_.machine.is_interruptible) interruption_point();
      Warp& warp = *runnable_.back();
      const Pause pause = warp.run(static_cast<int>(random.between(1, kLongestTurn)));
      if (pause == Pause::at_barrier || pause == Pause::exited) {
        runnable_.pop_back();
        pause == Pause::exited ? retire(warp) : arrive(warp);
        settle(warp.block);
      }
      const bool has_changed = std::exchange(changes, launch_.changes) != launch_.changes;
      spins += pause == Pause::spinning ? 1 : 0;
      if (has_changed || pause == Pause::exited ||
          (spins > 8 * std::ssize(runnable_) && add_block())) {
        spins = 0;
      } else if (pause == Pause::spinning && spins > kSpinsOfAHang) {
        const Path& path = warp.paths.back();
        warp.fail(launch_.kernel.code[path.position], first_lane(path.lanes),
                  "waits forever in a loop, for memory that no thread is left to change",
                  "check the condition of the loop, and the thread that should end it");
      }
    }
  }

 private:
  bool have_all_started() const { return started_ == volume(launch_.call.grid); }

  bool add_block() {
    if (have_all_started()) return false;
    start(blocks_.emplace_back(launch_));
    return true;
  }

  void start(Block& block) {
    if (started_ % kBlocksAtOnce == 0) order_ = starting_order(launch_, started_);
    block.index = order_[started_++ % kBlocksAtOnce];
    block.live_warps = static_cast<int>(block.warps.size());
    block.synced = launch_.machine.now;
    block.barriers = {};
    block.split_barriers.clear();
    for (Storage& storage : block.shared) storage.reset();
    for (Storage& storage : block.locals) storage.reset();
    for (Warp& warp : block.warps) {
      const std::int64_t lanes = volume(launch_.call.block) - warp.thread_of(0);
      warp.start(lanes >= kLanes ? kAllLanes : bit_of(static_cast<int>(lanes)) - 1);
      runnable_.push_back(&warp);
    }
  }

  void retire(Warp& warp) {
    --warp.block.live_warps;
    launch_.counts += {.warps = 1,
                       .instructions = warp.work.instructions,
                       .lane_instructions = warp.work.lane_instructions,
                       .busiest_warp = warp.work.instructions,
                       .trips = warp.work.trips,
                       .longest_chain = warp.work.trips};
  }

  /// Counts a warp in at the barrier that it has reached.
  void arrive(Warp& warp) {
    Block& block = warp.block;
    const Instruction& here = warp.barrier();
    const int lane = first_lane(warp.live);
    const auto number = static_cast<std::uint32_t>(warp.input(here, 0).lanes[lane]);
    const int threads = count_of(warp) != 0 ? count_of(warp) : all_threads(block);
    if (number >= block.barriers.size() || threads % kLanes != 0) {
      warp.fail(here, lane, fmt::format("names barrier {}, for {} threads", number, threads),
                "a block has the barriers 0 to 15, and each counts whole warps");
    }
    Barrier& barrier = block.barriers[number];
    if (barrier.arrived > 0 && barrier.threads != threads) {
      warp.fail(here, lane,
                fmt::format("expects {} threads at barrier {}, where other threads expect {}",
                            threads, number, barrier.threads),
                "all threads at a barrier must give the same count");
    }
    barrier.threads = threads;
    barrier.arrived += kLanes;
    if (here.flow == Flow::arrival) {
      warp.tell(barrier.clock, warp.live);
      return resume(warp);
    }
    barrier.waiting |= bit_of(warp.index);
    ++block.waiting_warps;
  }

  void resume(Warp& warp) {
    warp.leave_barrier();
    runnable_.push_back(&warp);
  }

  /// Moves a block on, after one of its warps has arrived at a barrier or has ended.
  void settle(Block& block) {
    if (block.live_warps == 0) {
      if (!have_all_started()) start(block);
      return;
    }
    for (Barrier& barrier : block.barriers) {
      if (barrier.arrived == 0) continue;
      // A barrier for the whole block does not wait for the warps that have ended.
      const bool has_all = barrier.threads == all_threads(block) &&
                           std::popcount(barrier.waiting) == block.live_warps;
      if (has_all || barrier.arrived == barrier.threads) pass(block, barrier, has_all);
    }
    if (block.waiting_warps == block.live_warps) fail_deadlock(block);
  }

  void pass(Block& block, Barrier& barrier, bool has_all) {
    count_votes(block, barrier);
    const auto for_each_waiting = [&](const auto& visit) {
      for_each_lane(barrier.waiting, [&](int index) { visit(block.warps[index]); });
    };
    if (has_all) {
      block.synced = launch_.machine.now;
      barrier.clock.acquired = std::ranges::max_element(block.warps, {}, &Warp::acquired)->acquired;
    } else {
      for_each_waiting([&](const Warp& warp) { warp.tell(barrier.clock, warp.live); });
    }
    for_each_waiting([&](Warp& warp) {
      warp.hear(barrier.clock);
      resume(warp);
    });
    block.waiting_warps -= std::popcount(barrier.waiting);
    barrier = {};
  }

  Launch& launch_;
  std::vector<std::int64_t> order_;
  std::int64_t started_ = 0;
  std::deque<Block> blocks_;
  std::vector<Warp*> runnable_;
};

}  // namespace

Block::Block(Launch& owner) : launch(owner) {
  const std::int64_t threads = volume(launch.call.block);
  for (int w = 0; w < ceil_div<std::int64_t>(threads, kLanes); ++w) warps.emplace_back(*this, w);
  for (const Variable& one : launch.kernel.shared) {
    shared.emplace_back(one.name, shared.empty() ? launch.call.dynamic_shared_bytes : one.bytes,
                        Space::shared);
  }
  for (const Variable& one : launch.kernel.locals) {
    locals.emplace_back(one.name, threads * local_stride(one.bytes), Space::local);
  }
}

void run_grid(Launch& launch) {
  for (std::size_t p = 0; p < launch.call.arguments.size(); ++p) {
    const Variable& one = launch.kernel.parameters[p];
    launch.parameters.emplace_back(one.name, one.bytes, Space::param)
        .write(0, one.bytes, launch.call.arguments[p].data());
  }
  Scheduler(launch).run();

  std::vector<int>& devices = launch.machine.counts.devices;
  if (std::ranges::count(devices, launch.device) == 0) devices.push_back(launch.device);
  auto& by_kernel = launch.machine.counts.by_kernel;
  const auto entry = std::ranges::find(by_kernel, launch.kernel.symbol, &KernelCounts::symbol);
  (entry != by_kernel.end()
       ? *entry
       : by_kernel.emplace_back(KernelCounts{launch.kernel.name, launch.kernel.symbol})) +=
      launch.counts;
}

}  // namespace embsim::ptx
