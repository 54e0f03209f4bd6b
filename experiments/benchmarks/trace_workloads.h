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

/// Workloads whose call replays all the batches from a file, through an empty cache of FBGEMM's.
/// `with_host_jobs` adds the other policies, the miss curves and the pipeline, which need no
/// backend.
std::vector<TimedOperator> timed_simulations(bool with_host_jobs);
/// A workload whose call imports all the batches from CSV with hex ids. Every bag must hold one id.
TimedOperator timed_import();

}  // namespace embsim
