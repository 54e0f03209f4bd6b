#pragma once

#include <vector>

#include "check/cases/case_file.h"
#include "check/cases/case_value.h"
#include "check/ops/postproc.h"
#include "embsim/row_format.h"

// How the "inputs" of a case become each operator's problem.

namespace embsim {

using Kernels = std::vector<KernelOutputs>;

std::unique_ptr<Problem> read_forward(const CaseValue& inputs, const Kernels& kernels);
std::unique_ptr<Problem> read_backward(const CaseValue& inputs, const Kernels& kernels);
std::unique_ptr<Problem> read_key_value(const CaseValue& inputs, const Kernels& kernels);

std::unique_ptr<Problem> read_bounds(const CaseValue& inputs, const Kernels& kernels);
std::unique_ptr<Problem> read_linearize(const CaseValue& inputs, const Kernels& kernels);
std::unique_ptr<Problem> read_row_idx(const CaseValue& inputs, const Kernels& kernels);
std::unique_ptr<Problem> read_unique(const CaseValue& inputs, const Kernels& kernels);
std::unique_ptr<Problem> read_prefetch(const CaseValue& inputs, const Kernels& kernels);

std::unique_ptr<Problem> read_quantize(const CaseValue& inputs, const Kernels& kernels);
std::unique_ptr<Problem> read_pruned(const CaseValue& inputs, const Kernels& kernels);
std::unique_ptr<Problem> read_bucketize(const CaseValue& inputs, const Kernels& kernels);
std::unique_ptr<Problem> read_mch(const CaseValue& inputs, const Kernels& kernels);
std::unique_ptr<Problem> read_hash(const CaseValue& inputs, const Kernels& kernels);

std::unique_ptr<Problem> read_postproc(PostprocOp op, const CaseValue& inputs);
std::unique_ptr<Problem> read_expansion(const CaseValue& inputs, const Kernels& kernels);

// What several of them have.

/// Leaves the shape to the caller if it is variable.
TypedBatch read_batch(const CaseValue& inputs, std::int64_t features, bool variable);
/// A batch whose shape, if it is variable, is given by "B_offsets".
TypedBatch read_batch_with_b_offsets(const CaseValue& inputs, std::int64_t features);
/// The same, with "lengths" in place of "offsets".
TypedBatch read_batch_of_lengths(const CaseValue& inputs, std::int64_t features);
void read_weights(const CaseValue& inputs, const char* key, TypedBatch& batch);

/// Widens it if need be.
HostArray read_fp32(const CaseValue& value, std::optional<std::size_t> dimensions);
RowFormat read_format(const CaseValue& object, RowLayout usual);

}  // namespace embsim
