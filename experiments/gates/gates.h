#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "check/timing/workloads.h"
#include "embsim/ptx.h"

// A gate is a count of what the CUDA kernels do on the interpreter, with a limit. Counts repeat
// exactly, so they guard a design. They are no measure of speed.

namespace embsim::gates {

struct Gate {
  bool is_met() const { return is_floor ? value >= target : value <= target; }

  std::string name;
  double value = 0;
  double target = 0;
  bool is_floor = false;  ///< The value must reach the target, and not stay within it.
};

/// What the machine code of a kernel shows. Where there is code for several GPUs, each figure is
/// the worst of them.
struct MachineCode {
  int registers = 0;
  int widest_load = 0;           ///< Of global memory, in bytes.
  int wide_loads_in_flight = 0;  ///< The most 16-byte loads that are issued before one is used.
};

/// Disassembles a kernel of this program with cuobjdump.
MachineCode read_machine_code(const std::string& cuobjdump, const std::string& symbol);

/// Runs workloads on the interpreter, and collects the gates of one group.
class Bench {
 public:
  /// What a counted call did, and the size of its input.
  struct Run : ptx::Counts {
    /// The kernel that ran the most instructions, among embsim's own whose names contain `part`.
    const ptx::KernelCounts& main_kernel(std::string_view part = {}) const;
    double kernels() const { return static_cast<double>(total().launches); }
    /// By how many the kernels, the copies and fills, or the syncs most exceed another run's.
    double calls_beyond(const Run& other) const;

    double least_bytes = 0;
  };

  /// Calls `work` so many times to fill caches and grow buffers, and then counts one more call.
  Run count(const std::string& title, int warm_calls, const std::function<void()>& work) const;
  /// Counts a workload of the operators' registry, such as "tbe_backward/adam".
  Run count(std::string_view workload, const WorkloadShape& shape, int warm_calls = 1) const;
  MachineCode machine_code(const ptx::KernelCounts& kernel) const {
    return read_machine_code(cuobjdump, kernel.symbol);
  }
  /// The width by which most of a kernel's bytes are loaded, if its machine code has such loads.
  int load_width(const ptx::KernelCounts& kernel) const {
    return std::min(kernel.loads.usual_width(), machine_code(kernel).widest_load);
  }

  void at_most(const std::string& name, double value, double target);
  void at_least(const std::string& name, double value, double target);

  Stream& stream;
  std::string cuobjdump;
  bool shows_kernels = false;  ///< Prints each kernel's counts to standard error.
  std::vector<Gate> gates{};
};

/// One table of 1.68M rows, and 104,860 skewed ids in bags of 20.
inline constexpr WorkloadShape kOneTable{
    .tables = 1, .rows = 1'677'721, .batch_size = 5243, .zipf = 1.05, .batches = 4};
/// A module's step: ten tables, and 20,000 skewed ids in bags of 20.
inline constexpr WorkloadShape kTenTables{
    .tables = 10, .rows = 20'000, .batch_size = 100, .zipf = 1.05, .batches = 8};

// The groups of gates.
void forward(Bench& bench);
void quantized(Bench& bench);
void backward(Bench& bench);
void cache(Bench& bench);
void postprocs(Bench& bench);
void cached_step(Bench& bench);
void key_value(Bench& bench);
void mch(Bench& bench);
void hash_zch(Bench& bench);
void pipeline(Bench& bench);
/// The two rules that hold for every workload of the registry whose name contains `part`.
void scaling(Bench& bench, std::string_view part);

}  // namespace embsim::gates
