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
  };

  /// Finds each lane's target, and fails if one is out of bounds or misaligned. `bytes` is the size
  /// of a lane's access.
  Request(Warp& warp, const Instruction& instruction, LaneMask lanes, int bytes)
      : Request(warp, instruction, lanes, bytes, warp.input(instruction, 0)) {}
  /// Takes the addresses from a register other than the instruction's first input.
  Request(Warp& warp, const Instruction& instruction, LaneMask lanes, int bytes,
          const Register& addresses);

  const Target& target(int lane) const { return targets_[lane]; }
  /// Notes the accesses, and fails if one races. `unchanged` has the lanes of a plain store that
  /// write what is there already.
  void order(LaneMask unchanged = 0);
  [[noreturn]] void fail_unwritten(int lane) const;

  bool is_global() const { return global_lanes_ > 0; }
  /// Adds the lanes' accesses to global memory to a kernel's loads or stores.
  void count(Traffic& traffic);
  void count_atomics();
  /// Makes the outputs the end of one more trip, if any lane's access was to global memory.
  void add_trip();
  /// Adds the access to the present round of the warp's loop, which tells work from waiting.
  void note_round(bool has_changed_memory = false);

 private:
  void locate(const Register& addresses);
  Target find(int lane, std::uint64_t address);
  Storage& find_global(int lane, std::uint64_t address);
  Target find_variable(int lane, Space space, std::uint32_t address);
  [[noreturn]] void fail(int lane, const std::string& where, const char* hint) const;
  [[noreturn]] void fail_race(int lane, const Access& other) const;
  std::string place_of(int lane) const;

  Warp& warp_;
  Launch& launch_;
  const Instruction& instruction_;
  LaneMask lanes_;
  int bytes_;
  std::array<Target, kLanes> targets_;
  std::array<std::uint64_t, kLanes> global_;
  int global_lanes_ = 0;
};

}  // namespace embsim::ptx
