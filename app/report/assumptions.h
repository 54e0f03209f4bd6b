#pragma once

#include "app/report/views.h"
#include "core/base/value.h"
#include "embsim/trace_generate.h"

// What each job assumed, as a table with a row for each setting: its name, its value in words, and
// where that value came from. The last cell names an option in backticks.

namespace embsim::report {

/// How a command was called, which tells a user's choices from the defaults.
struct Inputs {
  const Value& given;            ///< The options that the user gave.
  TraceReader* trace = nullptr;  ///< The trace, if the command has one.
  bool made_trace = false;       ///< Whether this very command imported or generated the trace.
};

/// The settings of a trace itself, for the commands that only import, describe or export one.
Table assumptions_of(const Inputs& inputs);

Table assumptions_of(const Inputs& inputs, const GenerateOptions& options);
Table assumptions_of(const Inputs& inputs, const ReplayOptions& options,
                     const ReplayResult& result);
Table assumptions_of(const Inputs& inputs, const CurveOptions& options, const CurveResult& result);
Table assumptions_of(const Inputs& inputs, const PlanOptions& options, const PlanResult& result);
Table assumptions_of(const Inputs& inputs, const ZchOptions& options, const ZchResult& result);
Table assumptions_of(const Inputs& inputs, const PipelineOptions& options,
                     const PipelineResult& result);
Table assumptions_of(const Inputs& inputs, const ProfileOptions& options,
                     const ProfileResult& result);
Table assumptions_of(const Inputs& inputs, const TrainOptions& options, const TrainResult& result);
Table assumptions_of(const Inputs& inputs, const InferOptions& options, const InferResult& result);
Table assumptions_of(const Inputs& inputs, const CheckOptions& options, const CheckResult& result);
Table assumptions_of(const Inputs& inputs, const BenchOptions& options, const BenchResult& result);
Table assumptions_of(const Inputs& inputs, const CompareOptions& options,
                     const BenchComparison& result);

}  // namespace embsim::report
