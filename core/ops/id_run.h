#pragma once

#include <cstdint>

namespace embsim {

/// Consecutive ids of one table.
struct IdRun {
  int table;
  std::int64_t first;
  std::int64_t count;

  bool operator==(const IdRun&) const = default;
};

}  // namespace embsim
