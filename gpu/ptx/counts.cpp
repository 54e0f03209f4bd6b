#include "embsim/ptx.h"

#include <algorithm>
#include <numeric>

#include "core/base/fields.h"
#include "core/base/ratio.h"

namespace embsim::ptx {
namespace {

void add(Traffic& sum, const Traffic& other) {
  sum.requests += other.requests;
  sum.sectors += other.sectors;
  std::ranges::transform(sum.bytes_by_width, other.bytes_by_width, sum.bytes_by_width.begin(),
                         std::plus());
}

}  // namespace

double Traffic::sector_use() const {
  return ratio(std::reduce(bytes_by_width.begin(), bytes_by_width.end()), sectors * kSectorBytes);
}

int Traffic::usual_width() const {
  if (requests == 0) return 0;
  return 1 << (std::ranges::max_element(bytes_by_width) - bytes_by_width.begin());
}

double KernelCounts::lane_use() const { return ratio(lane_instructions, instructions * kLanes); }

KernelCounts& KernelCounts::operator+=(const KernelCounts& other) {
  launches += other.launches;
  warps += other.warps;
  instructions += other.instructions;
  lane_instructions += other.lane_instructions;
  busiest_warp = std::max(busiest_warp, other.busiest_warp);
  trips += other.trips;
  longest_chain = std::max(longest_chain, other.longest_chain);
  atomics += other.atomics;
  hottest_sector = std::max(hottest_sector, other.hottest_sector);
  add(loads, other.loads);
  add(stores, other.stores);
  return *this;
}

KernelCounts Counts::total(std::string_view part) const {
  KernelCounts sum;
  for (const KernelCounts& kernel : by_kernel) {
    if (kernel.name.find(part) != std::string::npos) sum += kernel;
  }
  return sum;
}

Fields fields_of(const Traffic& traffic) {
  return {
      Field("requests", traffic.requests, "instructions, once for each warp"),
      Field("sectors", traffic.sectors, "the 32-byte sectors of each request, summed"),
      Field("sector_use", traffic.sector_use(), "the share of their bytes that was asked for"),
      Field("usual_width", traffic.usual_width(), "the size of access by which most bytes move"),
  };
}

Fields fields_of(const KernelCounts& counts) {
  return {
      Field("name", counts.name, "the kernel's name in the source"),
      Field("symbol", counts.symbol, "its name in the PTX"),
      Field("launches", counts.launches, "how often it ran"),
      Field("warps", counts.warps, "the warps of all launches"),
      Field("instructions", counts.instructions, "PTX instructions, once for each warp"),
      Field("lane_use", counts.lane_use(), "the share of lanes that take part in an instruction"),
      Field("busiest_warp", counts.busiest_warp, "the most instructions of one warp"),
      Field("trips", counts.trips, "each warp's chain of dependent global loads, summed"),
      Field("longest_chain", counts.longest_chain, "the most trips of one warp"),
      Field("atomics", counts.atomics, "atomics on global memory, once for each lane"),
      Field("hottest_sector", counts.hottest_sector, "the most atomics of a launch on one sector"),
      Field("loads", counts.loads, "loads of global memory"),
      Field("stores", counts.stores, "stores to global memory"),
  };
}

Fields fields_of(const Counts& counts) {
  const KernelCounts total = counts.total();
  return {
      Field("kernels", total.launches, "kernel launches"),
      Field("syncs", counts.syncs, "the host's waits for a stream, an event, a copy or a free"),
      Field("event_waits", counts.event_waits, "those of the syncs that wait for an event"),
      Field("copies", counts.copies, "copies in any direction"),
      Field("pageable_copies", counts.pageable_copies, "copies from or to pageable memory"),
      Field("fills", counts.fills, "calls of cudaMemset"),
      Field("host_functions", counts.host_functions, "host functions queued on a stream"),
      Field("bytes_to_host", counts.bytes_to_host, "bytes that copies and kernels send the host"),
      Field("bytes_to_device", counts.bytes_to_device, "bytes that copies take from the host"),
      Field("allocations", counts.allocations, "allocations of device or pinned memory"),
      Field("events_created", counts.events_created, "events created"),
      Field("longest_chain", total.longest_chain, "the most trips of one warp of any kernel"),
      Field("devices", counts.devices, "the GPUs that ran a kernel"),
      Field("by_kernel", counts.by_kernel, "the work of each kernel"),
  };
}

}  // namespace embsim::ptx
