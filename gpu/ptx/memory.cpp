#include "gpu/ptx/memory.h"

#include <sys/mman.h>

#include <cstring>
#include <new>

#include "core/base/memory.h"
#include "core/base/text.h"

namespace embsim::ptx {
namespace {

constexpr std::uint64_t kAlignment = 256;
constexpr std::uint64_t kGap = 1 << 20;
constexpr std::uint64_t kArenaBytes = std::uint64_t{1} << 36;

std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

std::size_t words_for(std::int64_t bytes) { return bytes / 64 + 1; }

}  // namespace

// calloc leaves the pages of a large block untouched, so a table costs only what is used of it.
Storage::Storage(std::string title, std::int64_t bytes, Space in, Placement where)
    : name(std::move(title)),
      space(in),
      placement(where),
      size_(bytes),
      block_(std::calloc(bytes + 2 * kAlignment, 1)) {
  if (where == Placement::device) {
    written_.reset(
        static_cast<std::uint64_t*>(std::calloc(words_for(bytes), sizeof(std::uint64_t))));
  }
  if (!block_ || (where == Placement::device && !written_)) throw std::bad_alloc();
  const auto first = reinterpret_cast<std::uintptr_t>(block_.get());
  data_ = static_cast<std::byte*>(block_.get()) + (round_up(first, kAlignment) - first);
}

Storage::Storage(const LentArray& array)
    : name(array.name),
      space(Space::global),
      placement(Placement::device),
      margin(array.margin),
      is_read_only(array.is_read_only),
      size_(margin + std::ssize(array.bytes)),
      data_(array.bytes.data() - margin) {}

void Storage::reset() {
  std::fill_n(written_.get(), words_for(size_), 0);
  shadow.clear();
}

void Storage::fill(std::int64_t offset, std::int64_t bytes, int value) {
  std::memset(data_ + offset, value, bytes);
  mark_written(offset, bytes);
}

void Storage::write(std::int64_t offset, std::int64_t bytes, const void* from) {
  std::memmove(data_ + offset, from, bytes);
  mark_written(offset, bytes);
}

void Storage::read(std::int64_t offset, std::int64_t bytes, void* to) const {
  std::memmove(to, data_ + offset, bytes);
  for_each_unwritten(offset, bytes,
                     [&](std::int64_t at) { static_cast<std::byte*>(to)[at] = std::byte{0xcd}; });
}

void Storage::copy(std::int64_t offset, std::int64_t bytes, const Storage& from,
                   std::int64_t from_offset) {
  from.read(from_offset, bytes, data_ + offset);
  if (&from == this && offset == from_offset) return;
  mark_written(offset, bytes);
  from.for_each_unwritten(from_offset, bytes,
                          [&](std::int64_t at) { set_written(offset + at, 1, 0); });
}

void Storage::mark_written(std::int64_t offset, std::int64_t bytes) {
  if (!written_) return;
  for (const std::int64_t end = offset + bytes; offset < end;) {
    const std::int64_t count = std::min(end - offset, 64 - offset % 64);
    written_.get()[offset / 64] |= ~std::uint64_t{0} >> (64 - count) << offset % 64;
    offset += count;
  }
}

template <class Visit>
void Storage::for_each_unwritten(std::int64_t offset, std::int64_t bytes,
                                 const Visit& visit) const {
  if (!written_) return;
  for (std::int64_t at = offset; at < offset + bytes; ++at) {
    if (written_.get()[at / 64] == ~std::uint64_t{0}) {
      at |= 63;
    } else if (written(at, 1) == 0) {
      visit(at - offset);
    }
  }
}

GlobalMemory::~GlobalMemory() {
  for (const auto& [first, end] : arenas_) {
    munmap(reinterpret_cast<void*>(first), end - first);  // NOLINT(performance-no-int-to-ptr)
  }
}

Storage* GlobalMemory::allocate(std::int64_t bytes, Placement placement, int device) {
  if (bytes < 0 || !fits_in_memory(bytes)) return nullptr;
  const bool on_host = placement == Placement::host;
  try {
    auto storage = std::make_unique<Storage>(
        fmt::format("{} allocation {}", on_host ? "pinned" : "device", ++count_), bytes,
        Space::global, placement);
    storage->address = on_host ? reinterpret_cast<std::uintptr_t>(storage->data()) : reserve(bytes);
    storage->device = device;
    bytes_in_use_ += on_host ? 0 : bytes;
    const std::uint64_t address = storage->address;
    return (allocations_[address] = std::move(storage)).get();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void GlobalMemory::lend(std::span<const LentArray> arrays) {
  std::erase_if(allocations_, [](const auto& entry) { return entry.first >= kFirstLentAddress; });
  for (std::size_t a = 0; a < arrays.size(); ++a) {
    const std::uint64_t address = address_of_lent_array(a);
    (allocations_[address] = std::make_unique<Storage>(arrays[a]))->address = address;
  }
}

bool GlobalMemory::release(std::uint64_t address) {
  const auto found = allocations_.find(address);
  if (found == allocations_.end()) return false;
  bytes_in_use_ -= found->second->placement == Placement::host ? 0 : found->second->size();
  allocations_.erase(found);
  return true;
}

Storage* GlobalMemory::find(std::uint64_t address) const {
  const auto below = allocations_.lower_bound(address);
  return below != allocations_.end() && below->second->holds(address, 1) ? below->second.get()
                                                                         : nullptr;
}

bool GlobalMemory::is_device_address(std::uint64_t address) const {
  return std::ranges::any_of(
      arenas_, [&](const auto& arena) { return arena.first <= address && address < arena.second; });
}

std::string GlobalMemory::describe_stray(std::uint64_t address) const {
  const std::uint64_t near = address >= kFirstLentAddress ? std::uint64_t{1} << (kLentArrayBits - 2)
                             : is_device_address(address) ? kGap / 2
                                                          : kAlignment;
  const auto nearest = allocations_.lower_bound(address + near);
  if (nearest != allocations_.end() && address < nearest->first + nearest->second->size() + near) {
    const Storage& storage = *nearest->second;
    return describe_outside(storage.name, storage.size() - storage.margin,
                            static_cast<std::int64_t>(address - storage.address) - storage.margin);
  }
  if (is_device_address(address)) {
    return fmt::format("at {:#x}, which was freed or is far out of bounds", address);
  }
  return fmt::format("at {:#x}, which is {}", address,
                     address < kGap ? "a null pointer" : "host memory or far out of bounds");
}

void GlobalMemory::trim_shadows() {
  constexpr std::size_t kMostPages = 1 << 14;
  std::size_t pages = 0;
  for (const auto& [address, storage] : allocations_) pages += storage->shadow.pages();
  if (pages <= kMostPages) return;
  for (const auto& [address, storage] : allocations_) storage->shadow.clear();
}

std::uint64_t GlobalMemory::reserve(std::uint64_t bytes) {
  const std::uint64_t span = round_up(bytes, kGap) + kGap;
  if (arenas_.empty() || next_address_ + span > arenas_.back().second) {
    const std::uint64_t size = std::max(kArenaBytes, kGap + span);
    void* base = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED) throw std::bad_alloc();
    const auto first = reinterpret_cast<std::uintptr_t>(base);
    arenas_.emplace_back(first, first + size);
    next_address_ = first + kGap;
  }
  return std::exchange(next_address_, next_address_ + span);
}

std::string describe_outside(const std::string& name, std::int64_t size, std::int64_t offset) {
  return fmt::format("out of bounds, at byte {} of {}, which has {}", with_commas(offset), name,
                     pluralize(size, "byte"));
}

}  // namespace embsim::ptx
