#pragma once

#include "sim/planner/search_space.h"

// Which tables go to an SSD, and how much DRAM each gets above it. These functions take the plan
// from `start_offloading`, or one that the search has made of that.

namespace embsim {

/// Takes all tables out of HBM, and all DRAM from above the SSD. If the budget allows, it then
/// offloads tables until the others could fit in all the ranks' HBM and all the hosts' DRAM.
void start_offloading(ShardingPlan& plan, const Budget& budget);

/// Moves the largest table that is not there yet to the SSD, if TorchRec can keep any there.
bool offload_largest(ShardingPlan& plan, const Budget& budget);

/// If some table is on the SSD, moves the key-value tables in DRAM there too, so that they can
/// share its TBE. It says whether any has moved.
bool offload_key_value_tables(ShardingPlan& plan);

/// About how many batches' rows the offloaded tables will have in DRAM, wherever they are placed.
double batches_in_dram(const ShardingPlan& plan, const Survey& survey, const Budget& budget);

/// Shares the DRAM that the other tables leave among the offloaded TBEs, in whole GiB. Each gets
/// room for the rows of the same number of batches, as it would in one LRU cache. If not all can
/// have 1 GiB, their store becomes `rocksdb`.
ShardingPlan with_sized_dram(const ShardingPlan& plan, const Survey& survey, const Budget& budget);

}  // namespace embsim
