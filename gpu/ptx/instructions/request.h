#pragma once

#include <array>

#include "gpu/ptx/launch.h"

namespace embsim::ptx {

/// One memory instruction of one warp. It finds what each lane's address points to, checks the
/// access, and counts the sectors. The address is the instruction's first input plus its offset.
class Request {
 public:
  /// Where a lane's access lies.
  struct Target {
    std::byte* data() const { return storage->data() + offset; }

    Storage* storage;
    std::int64_t offset;
    Space space;
  };

  /// `bytes` is the size of each lane's access.
  Request(Warp& warp, const Instruction& instruction, LaneMask lanes, int bytes);

  /// Finds a lane's target, and fails if it is out of bounds or misaligned.
  Target locate(int lane);
  /// Notes a lane's access, and fails if it races. `stored` points to what a plain store writes.
  void order(int lane, const Target& target, bool writes, const void* stored = nullptr);
  [[noreturn]] void fail_unwritten(int lane, const Target& target) const;

  bool is_global() const { return global_lanes_ > 0; }
  /// Adds the lanes' accesses to global memory to a kernel's loads or stores.
  void count(Traffic& traffic);
  void count_atomics();
  /// Makes the outputs the end of one more trip, if any lane's access was to global memory.
  void add_trip();
  /// Notes that the lanes read words which other threads may change, and changed none.
  void note_poll();

 private:
  Storage& find_global(int lane, std::uint64_t address);
  Target find_variable(int lane, Space space, std::uint32_t address);
  [[noreturn]] void fail(int lane, const std::string& where, const char* hint) const;
  [[noreturn]] void fail_race(int lane, const Target& target, const Access& other) const;

  Warp& warp_;
  Launch& launch_;
  const Instruction& instruction_;
  const Register& addresses_;
  int bytes_;
  Access access_;
  Storage*& last_touched_;
  const Storage* checked_for_copies_ = nullptr;
  bool meets_copies_ = false;
  std::array<std::uint64_t, kLanes> global_;
  int global_lanes_ = 0;
  std::uint64_t digest_ = 0;
};

}  // namespace embsim::ptx
