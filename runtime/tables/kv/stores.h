#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "runtime/tables/kv/keyed_rows.h"

namespace embsim {

/// A hash map for each table and bucket. Threads share a large batch by whole buckets.
std::unique_ptr<RowStore> make_dram_store(const KeyedRowsConfig& config);

/// A new database in `folder`, which goes with the store. Throws if this build lacks RocksDB.
std::unique_ptr<RowStore> make_rocksdb_store(const KeyedRowsConfig& config,
                                             const std::filesystem::path& folder,
                                             std::int64_t memory_bytes);

}  // namespace embsim
