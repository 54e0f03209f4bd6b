#pragma once

#include <functional>
#include <vector>

#include "embsim/reading.h"

namespace embsim {

/// Passes each of a batch's samples through the maps, and puts the batch together again.
void map_samples(const std::vector<std::function<void(Sample&)>>& maps, bool weighted,
                 SampleBatch& batch);

}  // namespace embsim
