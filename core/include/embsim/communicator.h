#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace embsim {

/// The ranks of one job. One thread at a time may call it, and all ranks make their collective
/// calls in one order.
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

  virtual int rank() const = 0;
  virtual int ranks() const = 0;

  /// Every rank knows the sizes of what it receives.
  virtual void all_to_all(Divided<const std::byte> sent, Divided<std::byte> received) = 0;

  /// Between two different ranks, in order.
  virtual void send(int to, std::span<const std::byte> message) = 0;
  virtual std::vector<std::byte> receive(int from) = 0;
};

/// This process alone.
Communicator& one_rank();

}  // namespace embsim
