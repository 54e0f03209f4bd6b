#pragma once

#include <vector>

#include "embsim/zch.h"
#include "sim/zch/scheme.h"

namespace embsim {

/// Throws unless the options for training suit each other and the trace.
void require_trainable(const TraceReader& trace, const ZchOptions& options);

/// Trains a model for each of the result's runs, whose tables `configs` has, and gives the run its
/// quality. Training takes the trace's batches in their order, as the simulation does.
void train_schemes(TraceReader& trace, const ZchOptions& options,
                   const std::vector<std::vector<SchemeConfig>>& configs, ZchResult& result);

}  // namespace embsim
