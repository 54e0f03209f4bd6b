#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/base/files.h"
#include "embsim/trace.h"

// What the reader and the writer agree on. docs/reference/traces.md describes the file.

namespace embsim::trace_format {

inline constexpr const char* kName = "embsim-trace";
inline constexpr std::int64_t kVersion = 2;

inline constexpr std::int64_t kMaxRows = std::int64_t{1} << 62;
inline constexpr int kMaxFeatures = 1 << 16;
inline constexpr int kMaxRanks = 1 << 16;
/// The most ids, bags or samples in one batch.
inline constexpr std::int64_t kMaxPerBatch = (std::int64_t{1} << 31) - 1;

/// The array that holds the raw id of each row of a dense table.
inline std::string raw_ids_array(std::size_t table) { return "raw_ids_" + std::to_string(table); }

std::string schema_to_json(const TraceSchema& schema);
/// Parses a schema, without checking that it makes sense.
TraceSchema schema_from_json(const std::string& text);

/// A trace that embsim wrote, or the file that stands for a recording.
OutputKind output_kind();

/// Throws unless the schema makes sense. A table may have no rows if they are to be inferred.
void require_schema(const TraceSchema& schema, bool may_infer_rows);

/// Throws unless the batch's arrays agree with each other and with the schema, and the ids of its
/// identity tables are rows. `vbe_ranks` overrules the schema's.
void require_batch(const TraceSchema& schema, const TraceBatch& batch,
                   std::optional<int> vbe_ranks = {});
/// Throws unless the ids of all identity tables, or else of all dense ones, are rows of those.
void require_rows(const TraceSchema& schema, const JaggedBatch& batch, IdMode mode);

/// Whether every id is in [low, high], by a loop that vectorises. Both bounds are within ±2^62.
bool all_between(View<const std::int64_t> ids, std::int64_t low, std::int64_t high);

/// `batch_size_per_feature_per_rank`, flattened. It is empty unless the shape is variable.
std::vector<std::int64_t> batch_sizes(const BatchShape& shape);
BatchShape shape_of(int features, std::int64_t samples, const std::vector<std::int64_t>& sizes);

/// XXH3 of the batch as it is stored, with `ids` in place of its indices.
std::int64_t checksum(const TraceBatch& batch, View<const std::int64_t> ids);
/// The checksum of version 1, which is blind to order: the sum of the bits of every element.
std::int64_t checksum_v1(const TraceBatch& batch);

}  // namespace embsim::trace_format
