#pragma once

#include "app/report/document.h"
#include "embsim/calibration.h"
#include "embsim/profile.h"

// The parts of documents that show where a profile's time goes.

namespace embsim::report {

/// Adds the time by stage, and the kernels and ranges that matter most.
void add_parts(const ProfileResult& result, Document& document);

/// Adds the fitted stages, and the measured step beside the simulated one.
void add_calibration(const Calibration& calibration, Document& document);

}  // namespace embsim::report
