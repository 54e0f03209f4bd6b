#pragma once

#include <functional>

#include "runtime/pipeline/schedule.h"

// When DistributedDataParallel reduces the gradients. A schedule has one stage `all_reduce`, after
// `backward`, whereas DDP starts during backward and has more to reduce after `update`.

namespace embsim {

/// The time for which the all-reduce of so many bytes goes on after backward. DDP reduces each
/// bucket as soon as backward has filled it. `reduce_us` gives the time of a bucket by its bytes.
double all_reduce_tail_us(double bytes, double backward_us,
                          const std::function<double(double)>& reduce_us);

/// Adds the stage `late_all_reduce` for the gradients of data-parallel tables. It follows `update`,
/// which computes those, and the optimizer awaits it.
void add_table_all_reduce(Schedule& schedule);

/// The stage that `add_table_all_reduce` adds.
Stage table_all_reduce();

}  // namespace embsim
