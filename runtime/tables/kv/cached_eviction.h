#pragma once

#include <cstdint>

#include "runtime/tables/kv/key_directory.h"
#include "runtime/tables/kv/keyed_rows.h"
#include "runtime/tables/kv/store_queue.h"

namespace embsim {

/// Rows in a cache and the store below it, when none is on its way between the two. The pool has
/// the newest copy of the rows in its lines and its pad, and the store has that of all others.
struct CacheAndStore {
  const KeyedRowsConfig& config;
  StoreQueue& store;
  KeyDirectory& directory;
  RowPool& pool;
  std::int64_t pad_rows;
};

/// Visits the header of each row that is only in the store.
void scan_stored_headers(Stream& stream, const CacheAndStore& rows,
                         const KeyedRows::VisitHeader& visit);

/// Runs a round of eviction, and returns how many rows it removed. No row leaves the backend's
/// memory, and the host never holds all of the store's.
std::int64_t evict_cached_rows(Stream& stream, const CacheAndStore& rows,
                               const EvictionRound& round);

}  // namespace embsim
