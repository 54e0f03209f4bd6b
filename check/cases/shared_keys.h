#pragma once

#include "check/cases/case_io.h"
#include "check/ops/lookup.h"
#include "embsim/row_format.h"

// The keys that the cases of several operators have in common.

namespace embsim {

/// A reader for the name of a type that tables and outputs can have.
inline DType read_float_dtype(const Value& name) {
  return parse_float_dtype(name.text(), name.place());
}

/// The shape in which each feature has as many bags. `array` has `size` elements: one for each bag,
/// and `extra` more.
BatchShape fixed_shape(const Value& array, std::int64_t size, std::int64_t extra,
                       std::int64_t features);

/// Describes "B_offsets": FBGEMM's array of each feature's first bag in a variable shape.
void describe_b_offsets(CaseIo& io, BatchShape& shape);

/// Describes "indices", "offsets", and the key of a variable shape that `describe_shape` names.
void describe_batch(CaseIo& io, TypedBatch& batch, std::int64_t features,
                    void (*describe_shape)(CaseIo&, BatchShape&) = describe_b_offsets);

/// Describes the batch's per-sample weights, under `key`. Describe its indices first.
void describe_weights(CaseIo& io, const char* key, TypedBatch& batch);

/// Describes a lookup's batch: "indices", "offsets", "batch_size_per_feature_per_rank" and
/// "per_sample_weights".
void describe_bags(CaseIo& io, TypedBatch& batch, std::int64_t features);

/// Describes "pooling", "tables", "tall_tables", "feature_table_map", and the keys of
/// `describe_bags`.
void describe_lookup(CaseIo& io, ForwardInputs& lookup);

/// Describes "grad_output" and "optimizer".
void describe_step(CaseIo& io, HostArray& grad_output, Optimizer& optimizer);

/// Describes "bits", "layout" and "row_alignment".
void describe_format(CaseIo& io, RowFormat& format);

}  // namespace embsim
