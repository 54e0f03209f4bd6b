#pragma once

#include <cstdint>

#include "embsim/eviction.h"
#include "runtime/tables/kv/keyed_rows.h"

namespace embsim {

/// Runs one round of eviction over all tables. Returns how many rows were evicted.
std::int64_t evict_rows(Stream& stream, KeyedRows& rows, const Eviction& eviction,
                        std::int64_t now);

}  // namespace embsim
