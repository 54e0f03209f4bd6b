#include "gpu/ptx/instructions/request.h"

#include <algorithm>
#include <cstring>

#include "core/base/text.h"

namespace embsim::ptx {
namespace {

constexpr const char* kBoundsHint = "check the index, and the size of the array";

const char* verb_of(const Instruction& instruction) {
  return !instruction.stores ? "reads" : instruction.combine == nullptr ? "writes" : "updates";
}

}  // namespace

Request::Request(Warp& warp, const Instruction& instruction, LaneMask lanes, int bytes)
    : warp_(warp),
      launch_(warp.launch),
      instruction_(instruction),
      addresses_(warp.input(instruction, 0)),
      bytes_(bytes),
      last_touched_(launch_.last_touched[&instruction - launch_.kernel.code.data()]) {
  warp.require_defined(instruction, addresses_, lanes, "takes an address from");
  access_.time = ++launch_.machine.now;
  access_.is_strong = instruction.is_strong;
  access_.block = warp.block.index;
  access_.site = instruction.site;
  access_.stream = launch_.stream;
}

Request::Target Request::locate(int lane) {
  const std::uint64_t address = addresses_.lanes[lane] + instruction_.offset;
  Space space = instruction_.space;
  if (space == Space::generic) {
    const std::uint64_t window = address >> kSpaceShift;
    space = window > 0 && window < static_cast<int>(Space::global) ? static_cast<Space>(window)
                                                                   : Space::global;
  }
  Target target{};
  if (space == Space::global) {
    if (last_touched_ == nullptr || !last_touched_->holds(address, bytes_)) {
      last_touched_ = &find_global(lane, address);
    }
    target = {last_touched_, static_cast<std::int64_t>(address - last_touched_->address), space};
    global_[global_lanes_++] = address;
  } else {
    target = find_variable(lane, space, static_cast<std::uint32_t>(address));
  }
  if ((target.offset & (bytes_ - 1)) != 0) {
    fail(lane,
         fmt::format("at a misaligned address, byte {} of {}", with_commas(target.offset),
                     target.storage->name),
         "an access must start at a multiple of its size");
  }
  digest_ += static_cast<std::uint32_t>(address);
  return target;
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
  return {&storage, first + offset, space};
}

void Request::order(int lane, const Target& target, bool writes, const void* stored) {
  if (target.space != Space::global && target.space != Space::shared) return;
  Shadow& shadow = target.storage->shadow;
  access_.thread = warp_.thread_of(lane);
  access_.writes = writes;
  // Threads of one kernel may all write one value, since their order cannot matter.
  const auto repeats = [&](const Access& other) {
    return stored != nullptr && other.writes != 0 && other.time > launch_.start &&
           std::memcmp(stored, target.data(), bytes_) == 0;
  };
  const Access* other = shadow.note(target.offset, bytes_, access_, [&](const Access& earlier) {
    return earlier.time == 0 || warp_.follows(earlier, lane) || repeats(earlier);
  });
  if (other != nullptr) fail_race(lane, target, *other);
  if (target.space != Space::global) return;

  if (std::exchange(checked_for_copies_, target.storage) != target.storage) {
    meets_copies_ =
        shadow.range_conflict(0, target.storage->size(), writes, launch_.clock) != nullptr;
  }
  if (meets_copies_) other = shadow.range_conflict(target.offset, bytes_, writes, launch_.clock);
  if (other != nullptr) fail_race(lane, target, *other);
  if (writes && target.storage->placement == Placement::host) {
    launch_.machine.counts.bytes_to_host += bytes_;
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

void Request::note_poll() { warp_.polled += fmix64(digest_) | 1; }

void Request::fail(int lane, const std::string& where, const char* hint) const {
  warp_.fail(instruction_, lane,
             fmt::format("{} {} {}", verb_of(instruction_), pluralize(bytes_, "byte"), where),
             hint);
}

void Request::fail_unwritten(int lane, const Target& target) const {
  fail(lane,
       fmt::format("of uninitialised memory, at byte {} of {}", with_commas(target.offset),
                   target.storage->name),
       "write or fill the memory before it is read");
}

void Request::fail_race(int lane, const Target& target, const Access& other) const {
  const Site& site = site_at(other.site);
  const char* did = other.writes != 0 ? "writes" : "reads";
  const std::string where =
      fmt::format("at byte {} of {}", with_commas(target.offset), target.storage->name);
  if (other.time <= launch_.start) {
    fail(lane,
         fmt::format("{}, which {}{}{} {} on another stream, and no wait orders the two", where,
                     site.actor, site.line.empty() ? "" : " at ", site.line, did),
         "make one stream wait for an event of the other");
  }
  const bool is_near = other.block == static_cast<std::uint64_t>(warp_.block.index);
  fail(lane,
       fmt::format("{}, in a race with thread {} of {}, which {} there at {}", where,
                   std::uint64_t{other.thread},
                   is_near ? "the same block" : fmt::format("block {}", std::uint64_t{other.block}),
                   did, site.line),
       is_near ? "put __syncthreads or __syncwarp between the two, or make both atomic"
               : "make both atomic, or put them in different kernels");
}

}  // namespace embsim::ptx
