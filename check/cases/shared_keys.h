#pragma once

#include <vector>

#include "check/cases/case_arrays.h"
#include "check/ops/lookup.h"
#include "embsim/row_format.h"

// What the inputs of several operators have in common.

namespace embsim {

/// Leaves the shape to the caller if it is variable.
TypedBatch read_batch(const Value& inputs, std::int64_t features, bool variable);
/// A batch whose shape, if it is variable, is given by "B_offsets".
TypedBatch read_batch_with_b_offsets(const Value& inputs, std::int64_t features);
/// The same, with "lengths" in place of "offsets".
TypedBatch read_batch_of_lengths(const Value& inputs, std::int64_t features);
void read_weights(const Value& inputs, const char* key, TypedBatch& batch);

/// Widens it if need be.
HostArray read_fp32(const Value& value, std::optional<std::size_t> dimensions);
RowFormat read_format(const Value& object, RowLayout usual);

/// A batch whose shape, if it is variable, is given by "batch_size_per_feature_per_rank".
void read_bags(const Value& inputs, std::int64_t features, TypedBatch& batch);
ForwardInputs read_lookup(const Value& inputs);
Optimizer read_optimizer(const Value& value);

}  // namespace embsim
