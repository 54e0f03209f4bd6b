#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "embsim/trace.h"

namespace embsim {

/// The bytes that a job needs if each table has so many distinct ids in the trace.
using MemoryNeed = std::function<double(const std::vector<double>& ids)>;

/// What most jobs can do to need less memory.
inline constexpr std::string_view kSmallerJobHint =
    "run fewer policies, modules or sizes at a time, or use a shorter trace";

/// Throws unless a job's total fits in memory.
void require_memory(double bytes, std::string_view hint = kSmallerJobHint);
/// Throws unless a total that depends on the rows in use fits in memory. If it might not fit with
/// all rows, this first reads the trace once to estimate how many are used.
void require_memory(TraceReader& trace, const MemoryNeed& need,
                    std::string_view hint = kSmallerJobHint);

/// Estimates each table's distinct raw ids, or its distinct rows, from a sample. The estimate is
/// exact up to 4,096, and beyond that within about 5%.
std::vector<double> estimate_distinct_ids(TraceReader& trace, bool raw = true);

}  // namespace embsim
