#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "embsim/fields.h"

// For a program that runs on the PTX interpreter, by linking embsim::ptx: what it asks of the GPU,
// and what its kernels do. Under one seed the counts repeat exactly.

namespace embsim::ptx {

inline constexpr int kLanes = 32;
inline constexpr int kSectorBytes = 32;

/// The loads or the stores of global memory. A request is one instruction of one warp.
struct Traffic {
  /// The share of the sectors' bytes that were asked for.
  double sector_use() const;
  /// The size of a lane's access, in bytes, by which most bytes move.
  int usual_width() const;

  std::int64_t requests = 0;
  std::int64_t sectors = 0;                      ///< The distinct sectors of each request, summed.
  std::array<std::int64_t, 6> bytes_by_width{};  ///< Distinct bytes likewise, by log2 of the size.
};

/// The work of all launches of one kernel, or of several kernels.
struct KernelCounts {
  /// The share of a warp's lanes that take part in an instruction.
  double lane_use() const;
  KernelCounts& operator+=(const KernelCounts& other);

  std::string name{};
  std::string symbol{};
  std::int64_t launches = 0;
  std::int64_t warps = 0;
  std::int64_t instructions = 0;       ///< PTX instructions, once for each warp.
  std::int64_t lane_instructions = 0;  ///< The same, once for each lane that took part.
  std::int64_t busiest_warp = 0;       ///< The most instructions of one warp.
  std::int64_t trips = 0;              ///< Each warp's chain of dependent global loads, summed.
  std::int64_t longest_chain = 0;
  std::int64_t atomics = 0;         ///< On global memory, once for each lane.
  std::int64_t hottest_sector = 0;  ///< The most atomics of one launch on one sector.
  Traffic loads{}, stores{};
};

struct Counts {
  /// The sum over the kernels whose names contain `part`.
  KernelCounts total(std::string_view part = {}) const;

  std::int64_t syncs = 0;        ///< The host's waits for a stream, an event, a copy or a free.
  std::int64_t event_waits = 0;  ///< Those of the syncs that wait for an event.
  std::int64_t copies = 0;
  std::int64_t pageable_copies = 0;
  std::int64_t fills = 0;
  std::int64_t host_functions = 0;
  std::int64_t bytes_to_host = 0;  ///< By copies, and by kernels that write pinned memory.
  std::int64_t bytes_to_device = 0;
  std::int64_t allocations = 0;
  std::int64_t events_created = 0;
  std::vector<int> devices;             ///< The GPUs that ran a kernel.
  std::vector<KernelCounts> by_kernel;  ///< In the order of their first launches.
};

Fields fields_of(const Traffic& traffic);
Fields fields_of(const KernelCounts& counts);
Fields fields_of(const Counts& counts);

/// Runs `work`, and counts all that it queues.
Counts count(const std::function<void()>& work);

/// Seeds the order in which blocks, warps and the lanes of an atomic run from now on.
void seed_schedule(std::uint64_t seed);

}  // namespace embsim::ptx
