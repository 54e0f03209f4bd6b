#pragma once

#include <string>

#include "app/report/document.h"
#include "core/base/value.h"
#include "embsim/curve.h"
#include "embsim/infer.h"
#include "embsim/pipeline.h"
#include "embsim/plan.h"
#include "embsim/profile.h"
#include "embsim/trace_export.h"
#include "embsim/train.h"
#include "embsim/zch.h"
#include "experiments/benchmarks/compare.h"
#include "experiments/demo.h"

// Each job's result as a document for people (describe_*.cpp), and for some as CSV. A document
// begins with a paragraph that gives the answer.

namespace embsim::report {

Document describe(const TraceStats& stats);
Document describe(const ExportResult& result);
Document describe(const CheckResult& result);
Document describe(const ReplayResult& result);
Document describe(const CurveResult& result);
Document describe(const PlanResult& result);
Document describe(const ZchResult& result);
Document describe(const InferResult& result);
Document describe(const PipelineResult& result);
Document describe(const ProfileResult& result);
Document describe(const TrainResult& result);
Document describe(const DemoResult& result);
Document describe(const BenchResult& result);
Document describe(const BenchComparison& comparison);
/// Describes a sweep from its table, in which each of the `rows` has the columns as its keys.
/// `figures` names the columns that hold results.
Document describe_sweep(const Json& rows, const std::vector<std::string>& figures);

std::string csv_line(const std::vector<std::string>& cells);
/// Text as a cell of CSV, which a spreadsheet cannot take for a formula.
std::string text_cell(const std::string& name);
std::string to_csv(const ReplayResult& result);
std::string to_csv(const CurveResult& result);
std::string to_csv(const ZchResult& result);

}  // namespace embsim::report
