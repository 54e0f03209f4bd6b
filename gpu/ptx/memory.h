#pragma once

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "gpu/ptx/shadow.h"
#include "gpu/ptx/syntax.h"

namespace embsim::ptx {

enum class Placement : std::uint8_t {
  device,  ///< Only kernels and copies can touch the memory.
  host,    ///< Pinned or managed memory. The host's own accesses to it are not seen.
};

inline constexpr int kEveryDevice = -1;

/// An array of the host's, which kernels use in place as if it were device memory.
struct LentArray {
  std::string name;
  std::span<std::byte> bytes;
  std::int64_t margin = 0;  ///< How far the array starts past an aligned address.
  bool is_read_only = false;
};

// Each lent array has a range of addresses to itself. The range is so wide that an index which has
// overflowed 32 bits still lies nearest to its own array.
inline constexpr int kLentArrayBits = 40;
inline constexpr std::uint64_t kFirstLentAddress = std::uint64_t{1} << 48;

constexpr std::uint64_t address_of_lent_array(std::uint64_t index) {
  return kFirstLentAddress + ((2 * index + 1) << (kLentArrayBits - 1));
}

/// An allocation or a variable: its bytes, which of them were ever written, and who touched them.
class Storage {
 public:
  Storage(std::string title, std::int64_t bytes, Space in, Placement where = Placement::device);
  /// Borrows an array, of which every byte counts as written.
  explicit Storage(const LentArray& array);

  std::int64_t size() const { return size_; }
  std::byte* data() const { return data_; }
  bool holds(std::uint64_t first, std::int64_t bytes) const {
    return first >= address + margin && bytes <= size_ &&
           first - address <= static_cast<std::uint64_t>(size_ - bytes);
  }

  /// A bit for each byte that was ever written, of an access that is aligned to its size.
  std::uint64_t written(std::int64_t offset, int bytes) const {
    return (written_ ? written_.get()[offset >> 6] : ~std::uint64_t{0}) >> (offset & 63) &
           ((std::uint64_t{1} << bytes) - 1);
  }
  /// Replaces the bits that `written` gives.
  void set_written(std::int64_t offset, int bytes, std::uint64_t bits) {
    if (!written_) return;
    std::uint64_t& word = written_.get()[offset >> 6];
    word = (word & ~(((std::uint64_t{1} << bytes) - 1) << (offset & 63))) | bits << (offset & 63);
  }
  /// Marks every byte as never written, and forgets who touched them.
  void reset();

  void fill(std::int64_t offset, std::int64_t bytes, int value);
  void write(std::int64_t offset, std::int64_t bytes, const void* from);
  /// Copies bytes out. Those that were never written read as a pattern, and not as zeros.
  void read(std::int64_t offset, std::int64_t bytes, void* to) const;
  /// Copies bytes in, with whether they were ever written.
  void copy(std::int64_t offset, std::int64_t bytes, const Storage& from, std::int64_t from_offset);

  std::string name;
  Space space;
  Placement placement;
  std::uint64_t address = 0;
  std::int64_t margin = 0;  ///< The bytes at the front that lie before a lent array.
  bool is_read_only = false;
  int device = kEveryDevice;
  Shadow shadow;

 private:
  struct Free {
    void operator()(void* block) const { std::free(block); }
  };

  void mark_written(std::int64_t offset, std::int64_t bytes);
  template <class Visit>
  void for_each_unwritten(std::int64_t offset, std::int64_t bytes, const Visit& visit) const;

  std::int64_t size_;
  std::unique_ptr<void, Free> block_;
  std::unique_ptr<std::uint64_t, Free> written_;  ///< Null if the host may write, unseen.
  std::byte* data_;
};

/// The allocations of all devices, in one address space. A device address is never reused, lies far
/// from the next allocation, and is not mapped, so that host code which follows it stops.
class GlobalMemory {
 public:
  GlobalMemory() = default;
  GlobalMemory(const GlobalMemory&) = delete;
  GlobalMemory& operator=(const GlobalMemory&) = delete;
  ~GlobalMemory();

  /// Returns null if the machine has no room.
  Storage* allocate(std::int64_t bytes, Placement placement, int device);
  /// Puts each array in the range that `address_of_lent_array` gives for its position, in place of
  /// the arrays that were lent before.
  void lend(std::span<const LentArray> arrays);
  /// Returns false if no allocation starts at that address.
  bool release(std::uint64_t address);
  /// The allocation that holds a byte, or null.
  Storage* find(std::uint64_t address) const;
  /// Whether an address is one that device memory has, had or may get.
  bool is_device_address(std::uint64_t address) const;
  /// Says where an access lies that no allocation holds whole.
  std::string describe_stray(std::uint64_t address) const;

  std::int64_t bytes_in_use() const { return bytes_in_use_; }
  /// Frees the shadows if they have grown large. All accesses so far must precede all later ones.
  void trim_shadows();

 private:
  std::uint64_t reserve(std::uint64_t bytes);

  std::map<std::uint64_t, std::unique_ptr<Storage>, std::greater<>> allocations_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> arenas_;
  std::uint64_t next_address_ = 0;
  std::int64_t bytes_in_use_ = 0;
  std::int64_t count_ = 0;
};

/// Says where an offset lies outside a variable or an allocation, as "4 bytes before x".
std::string describe_outside(const std::string& name, std::int64_t size, std::int64_t offset);

/// Makes host code that touches device memory end the program, with a message and its source line.
void guard_against_host(const GlobalMemory& memory);

}  // namespace embsim::ptx
