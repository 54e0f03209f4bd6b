#pragma once

#include <cstdint>
#include <string>

namespace embsim {

/// Two stages whose order a schedule does not get right.
struct Hazard {
  enum class Kind : std::uint8_t {
    unordered,   ///< Nothing makes one stage wait for the other.
    stale_read,  ///< The stages are ordered, but not as in a serial loop.
    deadlock,
  };

  struct Side {
    std::string stage;
    int batch = 0;  ///< The stage's batch, counted from the earlier of the two batches.

    bool operator==(const Side&) const = default;
  };

  Kind kind = Kind::unordered;
  Side first{};  ///< The stage that comes first in a serial loop.
  Side second{};
  std::string data{};     ///< The data that both stages use. Empty for a deadlock.
  bool intended = false;  ///< The schedule says `stale_ok`.
  std::string text{};
};

}  // namespace embsim
