#include "gpu/ptx/instructions/request.h"

#include <algorithm>
#include <span>

#include "core/base/text.h"
#include "gpu/ptx/exemptions.h"

namespace embsim::ptx {
namespace {

constexpr const char* kBoundsHint = "check the index, and the size of the array";

const char* verb_of(const Instruction& instruction) {
  return !instruction.stores ? "reads" : instruction.combine == nullptr ? "writes" : "updates";
}

}  // namespace

Request::Request(Warp& warp, const Instruction& instruction, LaneMask lanes, int bytes,
                 const Register& addresses)
    : warp_(warp), launch_(warp.launch), instruction_(instruction), lanes_(lanes), bytes_(bytes) {
  warp.require_defined(instruction, addresses, lanes, "takes an address from");
  ++launch_.machine.now;
  locate(addresses);
}

/// Most lanes point into the same allocation or variable as the lane before.
void Request::locate(const Register& addresses) {
  const std::uint64_t kept_bits = instruction_.space == Space::shared ? ~0U : ~std::uint64_t{0};
  Storage* storage = nullptr;
  std::uint64_t base = 0, end = 0;
  int global_lanes = 0;
  for (LaneMask left = lanes_; left != 0; left &= left - 1) {
    const int lane = first_lane(left);
    const std::uint64_t address = (addresses.lanes[lane] + instruction_.offset) & kept_bits;
    if (address - base >= end) {
      const Target found = find(lane, address);
      storage = found.storage;
      base = address - found.offset;
      end =
          storage->space == Space::local || storage->margin != 0 ? 0 : storage->size() - bytes_ + 1;
    }
    const auto offset = static_cast<std::int64_t>(address - base);
    targets_[lane] = {storage, offset};
    if (storage->space == Space::global) global_[global_lanes++] = address;
    if ((offset & (bytes_ - 1)) != 0) {
      fail(lane, "that are misaligned, " + place_of(lane),
           "an access must start at a multiple of its size");
    }
  }
  global_lanes_ = global_lanes;
}

Request::Target Request::find(int lane, std::uint64_t address) {
  Space space = instruction_.space;
  if (space == Space::generic) {
    const std::uint64_t window = address >> kSpaceShift;
    space = window > 0 && window < static_cast<int>(Space::global) ? static_cast<Space>(window)
                                                                   : Space::global;
  }
  Storage*& last = launch_.last_touched[&instruction_ - launch_.kernel.code.data()];
  if (space != Space::global) {
    const Target target = find_variable(lane, space, static_cast<std::uint32_t>(address));
    last = target.storage;
    return target;
  }
  if (last == nullptr || last->space != Space::global || !last->holds(address, bytes_)) {
    last = &find_global(lane, address);
  }
  return {last, static_cast<std::int64_t>(address - last->address)};
}

Storage& Request::find_global(int lane, std::uint64_t address) {
  const GlobalMemory& memory = launch_.machine.memory;
  Storage* storage = memory.find(address);
  if (storage == nullptr || !storage->holds(address, bytes_)) {
    fail(lane, memory.describe_stray(address), kBoundsHint);
  }
  if (storage->device != kEveryDevice && storage->device != launch_.device) {
    fail(lane,
         fmt::format("of {}, which is on GPU {}, while it runs on GPU {}", storage->name,
                     storage->device, launch_.device),
         "allocate on the device of the stream");
  }
  if (storage->is_read_only && instruction_.stores) {
    fail(lane, fmt::format("of {}, which is read-only", storage->name), "give a writable array");
  }
  return *storage;
}

Request::Target Request::find_variable(int lane, Space space, std::uint32_t address) {
  std::vector<Storage>& variables = space == Space::shared  ? warp_.block.shared
                                    : space == Space::local ? warp_.block.locals
                                                            : launch_.parameters;
  const std::size_t index = address >> kVariableBits;
  if (index >= variables.size()) fail(lane, "far out of bounds of any variable", kBoundsHint);
  Storage& storage = variables[index];
  const auto offset = static_cast<std::int64_t>(address - address_of_variable(index));
  // The threads' copies of a local variable lie one after another.
  const std::int64_t size =
      space == Space::local ? launch_.kernel.locals[index].bytes : storage.size();
  if (offset < 0 || offset + bytes_ > size) {
    fail(lane, describe_outside(storage.name, size, offset), kBoundsHint);
  }
  const std::int64_t first = space == Space::local ? warp_.thread_of(lane) * local_stride(size) : 0;
  return {&storage, first + offset};
}

void Request::order(LaneMask unchanged) {
  const bool writes = instruction_.stores;
  const Access plain(launch_.machine.now, launch_.stream, instruction_.site, writes,
                     instruction_.is_strong, warp_.block.index);
  const Access access = instruction_.is_async ? plain.in_flight() : plain;
  const bool may_repeat = writes && instruction_.mode == kExempt;

  const Storage* checked = nullptr;
  bool meets_copies = false;
  for (LaneMask left = lanes_; left != 0; left &= left - 1) {
    const int lane = first_lane(left);
    const auto [storage, offset] = targets_[lane];
    const Space space = storage->space;
    if ((space != Space::global && space != Space::shared) || storage->is_read_only) continue;
    // Threads of one kernel may all write one value, since their order cannot matter.
    const auto is_ordered = [&](Access earlier) {
      return warp_.follows(earlier, lane) || (may_repeat && earlier.site() == access.site()) ||
             (has_lane(unchanged, lane) && earlier.writes() && !earlier.is_strong() &&
              earlier.time() > launch_.start);
    };
    const Access* other =
        storage->shadow.note(offset, bytes_, access.by(warp_.thread_of(lane)), is_ordered);
    if (other == nullptr && space == Space::global) {
      if (std::exchange(checked, storage) != storage) {
        meets_copies =
            storage->shadow.range_conflict(0, storage->size(), writes, launch_.clock) != nullptr;
      }
      if (meets_copies)
        other = storage->shadow.range_conflict(offset, bytes_, writes, launch_.clock);
      if (writes && storage->placement == Placement::host) {
        launch_.machine.counts.bytes_to_host += bytes_;
      }
    }
    if (other != nullptr) fail_race(lane, *other);
  }
}

void Request::count(Traffic& traffic) {
  if (!is_global()) return;
  const std::span addresses(global_.data(), global_lanes_);
  if (!std::ranges::is_sorted(addresses)) std::ranges::sort(addresses);
  int distinct = 1, sectors = 1;
  for (std::size_t k = 1; k < addresses.size(); ++k) {
    distinct += addresses[k] != addresses[k - 1] ? 1 : 0;
    sectors += addresses[k] / kSectorBytes != addresses[k - 1] / kSectorBytes ? 1 : 0;
  }
  ++traffic.requests;
  traffic.sectors += sectors;
  traffic.bytes_by_width[std::countr_zero(static_cast<unsigned>(bytes_))] +=
      std::int64_t{distinct} * bytes_;
}

void Request::count_atomics() {
  KernelCounts& counts = launch_.counts;
  counts.atomics += global_lanes_;
  for (const std::uint64_t address : std::span(global_.data(), global_lanes_)) {
    counts.hottest_sector =
        std::max(counts.hottest_sector, ++launch_.atomics[address / kSectorBytes]);
  }
}

void Request::add_trip() {
  for (int k = 0; k < instruction_.outputs && is_global(); ++k) {
    int& trips = warp_.output(instruction_, k).trips;
    trips = std::max(trips, warp_.work.blocking_trips) + 1;
  }
}

void Request::note_round(bool has_changed_memory) {
  const Space space = targets_[first_lane(lanes_)].storage->space;
  if (space != Space::global && space != Space::shared) return;
  Warp::Round& round = warp_.round;
  round.has_changed_memory |= has_changed_memory;
  launch_.changes += has_changed_memory ? 1 : 0;
  if (instruction_.stores && instruction_.combine == nullptr) return;
  std::uint64_t digest = 1;
  for_each_lane(lanes_, [&](int lane) { digest += targets_[lane].offset; });
  (instruction_.is_strong ? round.polled : round.loaded) += fmix64(digest);
}

std::string Request::place_of(int lane) const {
  const auto [storage, offset] = targets_[lane];
  return fmt::format("at byte {} of {}", with_commas(offset - storage->margin), storage->name);
}

void Request::fail(int lane, const std::string& where, const char* hint) const {
  warp_.fail(instruction_, lane,
             fmt::format("{} {} {}", verb_of(instruction_), pluralize(bytes_, "byte"), where),
             hint);
}

void Request::fail_unwritten(int lane) const {
  fail(lane, "of uninitialised memory, " + place_of(lane),
       "write or fill the memory before it is read");
}

void Request::fail_race(int lane, const Access& other) const {
  const Site& site = site_at(other.site());
  const char* did = other.writes() ? "writes" : "reads";
  const std::string where = place_of(lane);
  if (other.time() <= launch_.start) {
    fail(lane,
         fmt::format("{}, which {}{}{} {} on another stream, and no wait orders the two", where,
                     site.actor, site.line.empty() ? "" : " at ", site.line, did),
         "make one stream wait for an event of the other");
  }
  if (other.is_in_flight()) {
    fail(
        lane,
        fmt::format("{}, before thread {} has waited for its asynchronous copy to there, at {}",
                    where, other.thread(), site.line),
        "commit the copy and wait for its group, and then put a barrier before other threads' use");
  }
  const bool is_near = other.block() == warp_.block.index;
  fail(lane,
       fmt::format(
           "{}, in a race with thread {} of {}, which {} there at {}", where, other.thread(),
           is_near ? "the same block" : fmt::format("block {}", other.block()), did, site.line),
       is_near ? "put __syncthreads or __syncwarp between the two, or make both atomic"
               : "make both atomic, or put them in different kernels");
}

}  // namespace embsim::ptx
