#pragma once

#include <cstdint>

#include "embsim/eviction.h"
#include "runtime/tables/kv/keyed_rows.h"

namespace embsim {

/// Throws if the rule lacks a setting, or has one that it does not use. Places start with `prefix`.
void require_eviction(const Eviction& eviction, const std::string& prefix = "eviction.");

/// The rows that the limits allow.
std::int64_t most_rows(const Eviction& eviction, std::int64_t row_bytes);
bool is_due(const Eviction& eviction, std::int64_t step, std::int64_t rows, std::int64_t row_bytes);

/// For the rules that go by age and count: decays the count, and says whether the row goes.
bool has_lapsed(const Eviction& eviction, Usage& usage, std::int64_t now);

/// One round over all tables. Returns how many rows went.
std::int64_t evict_rows(Stream& stream, KeyedRows& rows, const Eviction& eviction,
                        std::int64_t now);

}  // namespace embsim
