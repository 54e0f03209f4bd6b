#pragma once

#include <cstdint>

#include "embsim/eviction.h"
#include "runtime/tables/kv/keyed_rows.h"

namespace embsim {

/// Throws if the rule lacks a setting, or has one that it does not use. Places start with `prefix`.
void require_eviction(const Eviction& eviction, const std::string& prefix = "eviction.");

/// The most rows that the rule's limits allow.
std::int64_t most_rows(const Eviction& eviction, std::int64_t row_bytes);
bool is_due(const Eviction& eviction, std::int64_t step, std::int64_t rows, std::int64_t row_bytes);

/// The test of a rule that goes by age or count, at the time `now`.
Lapse lapse_of(const Eviction& eviction, std::int64_t now);

/// Runs one round of eviction over all tables. Returns how many rows were evicted.
std::int64_t evict_rows(Stream& stream, KeyedRows& rows, const Eviction& eviction,
                        std::int64_t now);

}  // namespace embsim
