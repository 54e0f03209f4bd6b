#pragma once

#include <cstdint>

#include "embsim/plan.h"
#include "sim/planner/memory_model.h"
#include "sim/planner/survey.h"

// What the result of `plan` says about the trial that won.

namespace embsim {

/// Bytes as a result gives them.
std::int64_t whole_bytes(double bytes);

/// Describes the answer's tables, memory and step. The result must have its trials and simulation.
void describe_answer(const ShardingPlan& answer, const Survey& survey, const KeptRows& kept,
                     PlanResult& result);

/// Adds the simulation's notes and warnings, and what to know before giving the answer to TorchRec.
void add_remarks(const ShardingPlan& given, const ShardingPlan& answer, PlanResult& result);

}  // namespace embsim
