#include <algorithm>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "gpu/emulator/memory_access.h"

namespace embsim::emulated {
namespace {

constexpr std::uintptr_t kSectorBytes = 32;

/// The n-th time that each lane of a warp runs one instruction counts as one warp-wide load.
struct Tally {
  SectorCount total;
  std::uint64_t block = 0;
  std::map<std::pair<int, const void*>, int> runs;  ///< By thread and instruction.
  std::map<int, std::int64_t> sectors_of_warp;
  /// The bytes used so far, by warp, instruction, run and sector.
  std::map<std::tuple<int, const void*, int, std::uintptr_t>, std::uint32_t> used;
};

std::optional<Tally> tally;

}  // namespace

void count_sectors(const ThreadPosition& thread, const MemoryAccess& access) {
  if (!tally || !access.global || access.writes) return;
  if (std::exchange(tally->block, thread.block) != thread.block) {
    tally->runs.clear();
    tally->used.clear();
    tally->sectors_of_warp.clear();
  }
  const int run = tally->runs[{thread.thread, access.code}]++;
  for (std::uintptr_t at = access.address; at < access.address + access.bytes; ++at) {
    auto& used = tally->used[{thread.thread / warpSize, access.code, run, at / kSectorBytes}];
    const std::uint32_t byte = 1U << at % kSectorBytes;
    if (used == 0) {
      ++tally->total.sectors;
      tally->total.busiest_warp =
          std::max(tally->total.busiest_warp, ++tally->sectors_of_warp[thread.thread / warpSize]);
    }
    tally->total.bytes += (used & byte) == 0 ? 1 : 0;
    used |= byte;
  }
}

SectorCount measure_sectors(const std::function<void()>& work) {
  tally = Tally{};
  work();
  return std::exchange(tally, std::nullopt)->total;
}

}  // namespace embsim::emulated
