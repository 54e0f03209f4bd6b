#pragma once

#include <functional>

#include "check/problem.h"
#include "check/timing/workloads.h"
#include "core/base/value.h"

namespace embsim {

/// A workload as problems, on which a user's kernel is first checked and then timed. The tables
/// have random values, and all batches share them.
struct TimedProblems {
  std::function<std::unique_ptr<Problem>(const JaggedBatch&)> problem;
  /// The inputs of the first batch's problem, without the oracle's work.
  std::function<CaseInputs()> first_inputs;
  /// The inputs that a batch puts in place of those of `first_inputs`.
  std::function<CaseInputs(const JaggedBatch&)> own_inputs;
};

/// Throws unless the operator's workloads can be made into problems.
void require_timed_problems(std::string_view op);

// The next functions take a workload's name, such as "tbe_backward/adam/sum/fp32/dim:32/bag:20",
// and what a kernel supports, in the form of `Draw::supported`.

/// Says what the workload has that the kernel does not support, or gives empty text.
std::string why_unsupported(std::string_view name, const WorkloadData& data,
                            const Value& supported);

/// The workload's problems, which refer to the data. A setting that is no part of the workload,
/// such as the type of the ids, has its default if the kernel supports that.
TimedProblems timed_problems(std::string_view name, const WorkloadData& data,
                             const Value& supported, std::uint64_t seed);

}  // namespace embsim
