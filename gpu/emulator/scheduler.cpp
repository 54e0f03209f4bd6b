#include "gpu/emulator/scheduler.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "core/base/text.h"
#include "embsim/error.h"
#include "gpu/emulator/fiber.h"

namespace embsim::emulated {

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

enum class State : std::uint8_t { runnable, in_warp_op, at_barrier, exited };

struct Thread {
  int number = 0;  ///< Within the block.
  dim3 index;
  State state = State::runnable;
  Fiber fiber;

  // The call that it waits in.
  Site site;
  WarpOp op = WarpOp::sync;
  unsigned mask = 0;
  int source = 0;
  std::uint64_t value = 0;
  std::uint64_t result = 0;
};

template <class Visit>
void for_each_lane(unsigned mask, const Visit& visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

bool same_line(Site a, Site b) {
  return a.line == b.line && (a.file == b.file || std::strcmp(a.file, b.file) == 0);
}

std::string line_of(Site site) {
  const char* slash = std::strrchr(site.file, '/');
  return fmt::format("{}:{}", slash == nullptr ? site.file : slash + 1, site.line);
}

std::string whereabouts(const Thread& thread) {
  constexpr std::array kOps{"__syncwarp", "a shuffle", "a vote", "a match"};
  if (thread.state == State::exited) return "have exited";
  if (thread.state == State::at_barrier) return "wait at the barrier at " + line_of(thread.site);
  return fmt::format("wait in {} with mask {:#010x} at {}", kOps[static_cast<int>(thread.op)],
                     thread.mask, line_of(thread.site));
}

dim3 unflatten(std::uint64_t flat, dim3 extent) {
  return {static_cast<unsigned>(flat % extent.x), static_cast<unsigned>(flat / extent.x % extent.y),
          static_cast<unsigned>(flat / extent.x / extent.y)};
}

/// The threads of one launch, which become each of its blocks in turn.
class Launch {
 public:
  Launch(const char* kernel, dim3 block, const std::function<void()>& body)
      : kernel_(kernel),
        body_(body),
        threads_(std::size_t{block.x} * block.y * block.z),
        arrived_(ceil_div<std::size_t>(threads_.size(), warpSize)) {
    for (int t = 0; t < std::ssize(threads_); ++t) {
      threads_[t].number = t;
      threads_[t].index = unflatten(t, block);
    }
  }

  void run_block(Random& random) {
    for (Thread& thread : threads_) wake(thread);
    while (!runnable_.empty() && !failure_) {
      std::swap(runnable_[random.below(std::ssize(runnable_))], runnable_.back());
      current_ = runnable_.back();
      runnable_.pop_back();
      threadIdx = current_->index;
      if (!current_->fiber.resume(body_)) current_->state = State::exited;
    }
    if (!failure_) report_if_stuck();
    if (failure_) throw Error(*failure_);
  }

  int lane() const { return current_->number % warpSize; }

  std::uint64_t warp_op(WarpOp op, unsigned mask, std::uint64_t value, int source, Site site) {
    Thread& self = *current_;
    self.state = State::in_warp_op;
    self.site = site;
    self.op = op;
    self.mask = mask;
    self.source = source;
    self.value = value;
    if ((mask >> lane() & mask >> source & 1) == 0) {
      fail(fmt::format("lane {} {} mask {:#010x} at {}", lane(),
                       (mask >> lane() & 1) == 0 ? "is not in its own"
                                                 : fmt::format("reads lane {}, outside", source),
                       mask, line_of(site)),
           "the mask must name every lane that calls, and every lane that is read");
    }
    unsigned& arrived = arrived_[self.number / warpSize];
    arrived |= 1U << lane();
    if ((arrived & mask) == mask && try_to_complete(&self - lane(), self)) arrived &= ~mask;
    return wait();
  }

  int block_barrier(bool vote, Site site) {
    current_->state = State::at_barrier;
    current_->site = site;
    votes_ += vote ? 1 : 0;
    const auto is_here = [&](const Thread& thread) { return same_line(thread.site, site); };
    if (++at_barrier_ == threads_.size() &&
        std::all_of(threads_.begin(), threads_.end(), is_here)) {
      for (Thread& thread : threads_) {
        thread.result = votes_;
        wake(thread);
      }
      at_barrier_ = votes_ = 0;
    }
    return static_cast<int>(wait());
  }

 private:
  void fail(const std::string& cause, const std::string& hint) {
    if (failure_) return;
    failure_.emplace(
        fmt::format("kernel {}, block ({}, {}, {})", kernel_, blockIdx.x, blockIdx.y, blockIdx.z),
        cause, hint);
  }

  void wake(Thread& thread) {
    thread.state = State::runnable;
    runnable_.push_back(&thread);
  }

  std::uint64_t wait() {
    Thread& self = *current_;
    self.fiber.yield();
    return self.result;
  }

  /// All lanes of the mask have arrived somewhere. If it is at this call, releases them.
  bool try_to_complete(Thread* warp, const Thread& last) {
    bool together = true;
    unsigned ballot = 0;
    for_each_lane(last.mask, [&](int lane) {
      const Thread& other = warp[lane];
      together &=
          other.mask == last.mask && other.op == last.op && same_line(other.site, last.site);
      ballot |= other.value != 0 ? 1U << lane : 0;
    });
    if (!together) return false;

    for_each_lane(last.mask, [&](int lane) {
      Thread& thread = warp[lane];
      thread.result = last.op == WarpOp::shuffle ? warp[thread.source].value : ballot;
      if (last.op == WarpOp::match) {
        thread.result = 0;
        for_each_lane(last.mask, [&](int other) {
          thread.result |= warp[other].value == thread.value ? 1U << other : 0;
        });
      }
      wake(thread);
    });
    return true;
  }

  /// Nothing can run. Unless every thread has exited, says who waits where.
  void report_if_stuck() {
    const auto is_waiting = [](const Thread& thread) { return thread.state != State::exited; };
    if (std::none_of(threads_.begin(), threads_.end(), is_waiting)) return;

    std::vector<std::string> groups;
    for (std::size_t first = 0; first < threads_.size(); first += warpSize) {
      std::map<std::string, unsigned> lanes_that;
      for (std::size_t t = first; t < std::min(first + warpSize, threads_.size()); ++t) {
        lanes_that[whereabouts(threads_[t])] |= 1U << (t - first);
      }
      for (const auto& [where, lanes] : lanes_that) {
        groups.push_back(fmt::format("warp {} lanes {:#010x} {}", first / warpSize, lanes, where));
      }
    }
    fail("stuck: " + joined(groups, "; "),
         "every lane of a mask, and every thread of a block, must reach the same call");
  }

  const char* kernel_;
  const std::function<void()>& body_;
  std::vector<Thread> threads_;
  std::vector<unsigned> arrived_;  ///< For each warp, the lanes that wait in a warp intrinsic.
  std::vector<Thread*> runnable_;
  Thread* current_ = nullptr;
  std::size_t at_barrier_ = 0;
  std::size_t votes_ = 0;
  std::optional<Error> failure_;
};

Launch* running_launch = nullptr;

}  // namespace

void run_grid(const char* kernel, dim3 grid, dim3 block, Random& random,
              const std::function<void()>& body) {
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  const std::uint64_t blocks = std::uint64_t{grid.x} * grid.y * grid.z;
  if (threads == 0 || threads > Fiber::kMaxLive || blocks == 0 || grid.x >= 1U << 31 ||
      std::max(grid.y, grid.z) > 65535) {
    throw Error(fmt::format("kernel {}", kernel),
                fmt::format("no GPU launches ({}, {}, {}) blocks of {} threads", grid.x, grid.y,
                            grid.z, threads),
                "skip empty launches, and keep to 1,024 threads and 65,535 blocks in y and z");
  }
  std::vector<std::uint64_t> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  const auto launch = std::make_unique<Launch>(kernel, block, body);
  running_launch = launch.get();
  gridDim = grid;
  blockDim = block;
  for (; !order.empty(); order.pop_back()) {
    std::swap(order[random.below(std::ssize(order))], order.back());
    blockIdx = unflatten(order.back(), grid);
    launch->run_block(random);
  }
}

std::uint64_t warp_op(WarpOp op, unsigned mask, std::uint64_t value, int source, Site site) {
  return running_launch->warp_op(op, mask, value, source, site);
}

int block_barrier(bool vote, Site site) { return running_launch->block_barrier(vote, site); }

int lane_id() { return running_launch->lane(); }

}  // namespace embsim::emulated
