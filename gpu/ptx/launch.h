#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/portable/random.h"
#include "embsim/error.h"
#include "embsim/ptx.h"
#include "gpu/ptx/kernel.h"
#include "gpu/ptx/memory.h"

// The state of a kernel while it runs: its launch, the blocks that are resident, and their warps.

namespace embsim::ptx {

/// The GPU that the interpreter claims to be has as many multiprocessors as an H100.
inline constexpr int kMultiprocessors = 132;

/// The size of a grid or a block, in x, y and z.
using Extent = std::array<std::uint32_t, 3>;

inline std::int64_t volume(const Extent& extent) {
  return std::int64_t{extent[0]} * extent[1] * extent[2];
}

inline Extent unflatten(std::int64_t flat, const Extent& extent) {
  return {static_cast<std::uint32_t>(flat % extent[0]),
          static_cast<std::uint32_t>(flat / extent[0] % extent[1]),
          static_cast<std::uint32_t>(flat / extent[0] / extent[1])};
}

/// A kernel with its shape and arguments.
struct KernelCall {
  const Kernel* kernel;
  Extent grid, block;
  std::int64_t dynamic_shared_bytes = 0;
  std::vector<std::vector<std::byte>> arguments{};
};

/// A block has the first of these sizes of shared memory unless its kernel opts in to more, up to
/// the second, which is an H100's.
inline constexpr int kStaticSharedBytes = 48 << 10;
inline constexpr int kMostSharedBytes = 227 << 10;

std::int64_t static_shared_bytes(const Kernel& kernel);
/// Says why a GPU would refuse a call, if it would. The limit is what the kernel has opted in to.
std::optional<Error> why_unlaunchable(const KernelCall& call, std::int64_t dynamic_shared_limit);

/// What kernels run in, and what outlasts them.
struct Machine {
  GlobalMemory memory;
  Time now = 0;
  Random schedule{0};
  Counts counts;
  bool is_interruptible = false;  ///< Whether kernels have interruption points.
};

/// A vector clock over one block. Barriers at which only some threads wait carry one from the
/// threads that arrive to those that wait.
struct BlockClock {
  bool knows(Access access) const {
    return !of_threads.empty() && access.time() <= of_threads[access.thread()];
  }
  void merge(const BlockClock& other);

  std::vector<Time> of_threads{};  ///< Up to when each thread's accesses are known, or empty.
  Time acquired = 0;               ///< When one of those threads last read an atomic.
};

/// A fence, which publishes the accesses that its lanes know of to whoever later reads an atomic.
struct Release {
  Time time;
  int warp;
  std::array<Time, kLanes> of_lanes;  ///< Up to when each lane's accesses are published.
  Time of_block;
  BlockClock of_others;
  bool leaves_block;
};

struct Launch {
  Machine& machine;
  const KernelCall& call;
  const Kernel& kernel;
  const Clock& clock;  ///< The earlier work that this launch is ordered after.
  int stream;
  int device;
  Time start = machine.now;

  std::vector<Storage> parameters{};
  /// For each instruction, the allocation that it touched last.
  std::vector<Storage*> last_touched = std::vector<Storage*>(kernel.code.size());
  absl::flat_hash_map<std::int64_t, std::vector<Release>> releases{};  ///< By block.
  absl::flat_hash_map<std::uint64_t, std::int64_t> atomics{};          ///< By sector.
  KernelCounts counts{.launches = 1};
  std::int64_t changes = 0;  ///< Counts the instructions that changed shared or global memory.
};

struct Block;

/// One of the numbered barriers of a block. `__syncthreads` uses the first.
struct Barrier {
  int threads = 0;            ///< How many threads it waits for. A warp always counts as 32.
  int arrived = 0;            ///< How many of them have arrived.
  std::uint32_t waiting = 0;  ///< The warps that wait here, with a bit for each.
  BlockClock clock{};
};

/// The state of an `mbarrier`, which is what a `cuda::barrier` in shared memory compiles to.
struct SplitBarrier {
  int expected = 0;  ///< The arrivals that each phase needs.
  int pending = 0;   ///< Those that the present phase still lacks.
  std::uint64_t phase = 0;
  BlockClock arrived{};    ///< What the arrivals so far know.
  BlockClock completed{};  ///< What those of the completed phases know.
  int trips = 0;           ///< The most trips of the copies that the completed phases waited for.
};

/// One lane's `cp.async`, from when it is issued until something waits for it.
struct AsyncCopy {
  Storage* target;
  std::int64_t offset;
  int bytes;
  int lane;
  int site;
  int group;  ///< How many groups the lane had committed before.
  int trips;
  Time issued;
  const SplitBarrier* barrier = nullptr;  ///< The barrier whose phase waits for the copy, if any.
};

/// Lanes of one warp that stand at the same instruction.
struct Path {
  enum class State : std::uint8_t {
    ready,
    polling,  ///< Ready, but behind the warp's other paths, since it may be waiting for them.
    waits_for_lanes,
    waits_for_block,
  };

  int position;
  int rank;
  LaneMask lanes;
  State state = State::ready;
};

struct Warp {
  /// Why `run` came back.
  enum class Pause : std::uint8_t { yielded, spinning, at_barrier, exited };

  /// How much a warp has done.
  struct Work {
    std::int64_t instructions = 0;
    std::int64_t lane_instructions = 0;
    int trips = 0;
    int blocking_trips = 0;  ///< The trips that a load which is issued now comes after.
  };

  /// What a warp has done since the last round of a loop that read atomic or volatile words.
  struct Round {
    std::uint64_t polled = 0;  ///< A digest of the places of those words.
    std::uint64_t loaded = 0;  ///< A digest of the places of its other loads.
    bool has_changed_memory = false;
  };

  Warp(Block& owner, int number);
  /// Puts the lanes at the kernel's first instruction.
  void start(LaneMask lanes);
  /// Runs the warp until it has passed so many branches, or must give way.
  Pause run(int branches);
  /// The barrier that the warp stands at, after `run` said so.
  const Instruction& barrier() const { return launch.kernel.code[paths.front().position]; }
  /// Lets the warp pass that barrier.
  void leave_barrier();

  const Register& at(Slot slot) const { return slot < 0 ? constants[~slot] : registers[slot]; }
  const Register& input(const Instruction& instruction, int k) const {
    return at(instruction.input(k));
  }
  Register& output(const Instruction& instruction, int k = 0) {
    return registers[instruction.output(k)];
  }
  int thread_of(int lane) const { return index * kLanes + lane; }

  /// Whether an earlier access is ordered before what a lane does now.
  bool follows(Access access, int lane) const;
  /// Orders the accesses of some lanes, as `__syncwarp` does.
  void synchronize(LaneMask lanes);
  /// For each lane, the time up to which its accesses are ordered before one of `lanes`.
  std::array<Time, kLanes> known_to(LaneMask lanes) const;
  /// Adds what some lanes know to a barrier's clock.
  void tell(BlockClock& clock, LaneMask lanes) const;
  /// Orders what a barrier's clock knows before the warp's later accesses.
  void hear(const BlockClock& clock);

  /// Throws an error that names the kernel, the thread and the source line.
  [[noreturn]] void fail(const Instruction& instruction, int lane, const std::string& cause,
                         const std::string& hint) const;
  /// Fails if a value is garbage in any of the lanes. `use` says what the instruction does with it.
  void require_defined(const Instruction& instruction, const Register& value, LaneMask lanes,
                       const char* use) const {
    if ((value.undefined & lanes) != 0) fail_undefined(instruction, value, lanes, use);
  }

  Block& block;
  Launch& launch;
  int index;
  const Register* constants;
  std::vector<Register> registers;
  LaneMask live = 0;
  std::vector<Path> paths;
  Work work;

  Time synced = 0;    ///< When all lanes last met at a warp barrier.
  Time acquired = 0;  ///< When the warp last read an atomic or volatile word.
  BlockClock heard;   ///< What the warp has learnt at barriers for part of the block.
  Round round;
  std::vector<AsyncCopy> copies;
  std::array<int, kLanes> committed{};  ///< How many groups of copies each lane has committed.

 private:
  [[noreturn]] void fail_undefined(const Instruction& instruction, const Register& value,
                                   LaneMask lanes, const char* use) const;
  [[noreturn]] void fail_divergent() const;
  bool is_published(Access access) const;

  LaneMask guarded(const Instruction& instruction, LaneMask lanes) const;
  LaneMask take_both_ways(const Instruction& branch, LaneMask lanes);
  void execute(const Instruction& instruction, LaneMask lanes);
  void count(const Instruction& instruction, LaneMask lanes);
  bool advance(Path path, int& branches);
  Path::State end_round(const Instruction& branch, LaneMask lanes);
  void park(const Path& path);
  void release_collectives();

  /// For each lane and each other, when the other's accesses were last ordered before its own.
  std::vector<std::array<Time, kLanes>> synced_with_;
  std::array<LaneMask, kLanes> awaited_{};  ///< The mask that each waiting lane has named.
  Round round_before_{};
  int retries_ = 0;
  bool is_spinning_ = false;
  Work work_before_{};
};

struct Block {
  explicit Block(Launch& owner);

  Launch& launch;
  std::int64_t index = 0;
  std::vector<Warp> warps;
  std::vector<Storage> shared, locals;
  std::array<Barrier, 16> barriers;
  std::map<const std::byte*, SplitBarrier> split_barriers;  ///< By their place in shared memory.
  int live_warps = 0;
  int waiting_warps = 0;
  int votes = 0;    ///< The threads whose predicate held at the last barrier.
  int voters = 0;   ///< The threads that were at that barrier.
  Time synced = 0;  ///< When the whole block last passed a barrier.
};

/// Runs a kernel to its end, and adds its work to the machine's counts. Throws at the first fault.
void run_grid(Launch& launch);

[[gnu::always_inline]] inline bool Warp::follows(Access access, int lane) const {
  if (access.time() <= launch.start) {
    return access.time() == 0 || access.stream() == launch.stream || launch.clock.knows(access);
  }
  if (access.is_in_flight()) return false;
  if (access.block() == block.index) {
    if (access.time() <= block.synced) return true;
    const int other = access.thread() - thread_of(0);
    if (other == lane) return true;
    if (other >= 0 && other < kLanes &&
        (access.time() <= synced ||
         (!synced_with_.empty() && access.time() <= synced_with_[lane][other]))) {
      return true;
    }
    if (heard.knows(access)) return true;
  }
  return !launch.releases.empty() && is_published(access);
}

}  // namespace embsim::ptx
