#pragma once

#include <functional>

#include "check/problem.h"
#include "embsim/trace.h"

namespace embsim {

using Problems = std::vector<std::unique_ptr<Problem>>;

/// Turns each of a trace's first `batches` into problems for the operators of dense tables, on
/// tables of random values, and visits them with the batch's number. The caches carry over from
/// batch to batch. `notes` are added where the problems have to depart from the trace's tables.
void for_each_trace_batch(TraceReader& trace, std::int64_t batches, std::uint64_t seed,
                          std::vector<std::string>& notes,
                          const std::function<void(std::int64_t, const Problems&)>& visit);

}  // namespace embsim
