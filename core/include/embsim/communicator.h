#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace embsim {

/// Carries bytes between the ranks of one job. One thread at a time may call it, and all ranks make
/// their collective calls in the same order.
class Communicator {
 public:
  /// Bytes that are divided among the ranks: those of rank r are [starts[r], starts[r + 1]).
  template <class Byte>
  struct Divided {
    Byte* data;
    std::span<const std::int64_t> starts;
  };

  Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  /// The number of this rank, from 0.
  virtual int rank() const = 0;
  /// How many ranks the job has.
  virtual int ranks() const = 0;

  /// Sends each rank its part of `sent`, and fills `received` with a part from each rank. The
  /// caller must know the sizes of what it receives.
  virtual void all_to_all(Divided<const std::byte> sent, Divided<std::byte> received) = 0;

  /// Sends a message to another rank. Messages between two ranks arrive in order.
  virtual void send(int to, std::span<const std::byte> message) = 0;
  /// Waits for the next message from another rank, and returns it.
  virtual std::vector<std::byte> receive(int from) = 0;
};

/// The communicator of a job that consists of this process alone.
Communicator& one_rank();

}  // namespace embsim
