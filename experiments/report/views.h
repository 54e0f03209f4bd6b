#pragma once

#include <string>

#include "experiments/demo.h"
#include "experiments/report/document.h"

// Each job's result as a document for people (describe.cpp), and as JSON (json.cpp).

namespace embsim::report {

Document describe(const TraceStats& stats);
Document describe(const CheckResult& result);
Document describe(const ReplayResult& result);
Document describe(const DemoResult& result);

std::string to_json(const TraceStats& stats);
std::string to_json(const CheckResult& result);
std::string to_json(const ReplayResult& result);
std::string to_json(const DemoResult& result);

}  // namespace embsim::report
