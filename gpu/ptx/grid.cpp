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

std::vector<std::int64_t> starting_order(Launch& launch) {
  std::vector<std::int64_t> order(volume(launch.call.grid));
  std::iota(order.begin(), order.end(), 0);
  for (std::int64_t i = 0; i < std::ssize(order); ++i) {
    const std::int64_t first = launch.kernel.polls ? i - i % kPollingRun : 0;
    std::swap(order[i], order[launch.machine.schedule.between(first, i)]);
  }
  return order;
}

class Scheduler {
 public:
  explicit Scheduler(Launch& launch) : launch_(launch), order_(starting_order(launch)) {}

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
        pause == Pause::exited ? retire(warp) : void(++warp.block.waiting_warps);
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
  bool add_block() {
    if (started_ == order_.size()) return false;
    start(blocks_.emplace_back(launch_));
    return true;
  }

  void start(Block& block) {
    block.index = order_[started_++];
    block.live_warps = static_cast<int>(block.warps.size());
    block.synced = launch_.machine.now;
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

  /// Moves on a block of which no warp can run.
  void settle(Block& block) {
    if (block.waiting_warps < block.live_warps) return;
    if (block.live_warps > 0) return pass_barrier(block);
    if (started_ < order_.size()) start(block);
  }

  void pass_barrier(Block& block) {
    const Instruction* barrier = nullptr;
    Time acquired = 0;
    block.votes = block.voters = block.waiting_warps = 0;
    for (const Warp& warp : block.warps) {
      acquired = std::max(acquired, warp.acquired);
      if (warp.live == 0) continue;
      const Instruction& here = launch_.kernel.code[warp.paths.front().position];
      if (barrier != nullptr && barrier != &here) {
        warp.fail(here, first_lane(warp.live),
                  "waits at this barrier, while other threads wait at the one at " +
                      site_at(barrier->site).line,
                  "all threads of a block must reach the same barrier");
      }
      barrier = &here;
      if (here.inputs == 0) continue;
      const Register& vote = warp.input(here, 0);
      warp.require_defined(here, vote, warp.live, "votes with");
      block.voters += std::popcount(warp.live);
      for_each_lane(warp.live, [&](int lane) { block.votes += vote.lanes[lane] & 1; });
    }
    block.synced = launch_.machine.now;
    for (Warp& warp : block.warps) {
      if (warp.live == 0) continue;
      warp.acquired = acquired;
      warp.leave_barrier();
      runnable_.push_back(&warp);
    }
  }

  Launch& launch_;
  std::vector<std::int64_t> order_;
  std::size_t started_ = 0;
  std::deque<Block> blocks_;
  std::vector<Warp*> runnable_;
};

}  // namespace

Block::Block(Launch& owner) : launch(owner) {
  const std::int64_t threads = volume(launch.call.block);
  for (int w = 0; w < ceil_div<std::int64_t>(threads, kLanes); ++w) warps.emplace_back(*this, w);
  for (const auto& [name, bytes] : launch.kernel.shared) {
    shared.emplace_back(name, shared.empty() ? launch.call.dynamic_shared_bytes : bytes,
                        Space::shared);
  }
  for (const auto& [name, bytes] : launch.kernel.locals) {
    locals.emplace_back(name, threads * local_stride(bytes), Space::local);
  }
}

void run_grid(Launch& launch) {
  for (std::size_t p = 0; p < launch.call.arguments.size(); ++p) {
    const auto& [name, bytes] = launch.kernel.parameters[p];
    launch.parameters.emplace_back(name, bytes, Space::param)
        .write(0, bytes, launch.call.arguments[p].data());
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
