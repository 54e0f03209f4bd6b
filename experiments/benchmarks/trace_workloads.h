#pragma once

#include <string>
#include <vector>

#include "check/timing/workloads.h"
#include "embsim/trace.h"

// The benchmarks' dealings with trace files.

namespace embsim {

/// A trace's first batches, with every table cached. Adds a note for whatever else had to change.
WorkloadData read_workload(TraceReader& trace, std::int64_t batches,
                           std::vector<std::string>& notes);

/// A call replays all the batches from a file, through an empty cache.
std::vector<TimedOperator> timed_replays();
/// The same for the other policies and the miss curves, which need no backend.
std::vector<TimedOperator> timed_simulations();
/// A call imports all the batches from CSV with hex ids. Every bag must hold one id.
TimedOperator timed_import();

}  // namespace embsim
