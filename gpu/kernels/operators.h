#pragma once

#include "core/ops/operator_table.h"
#include "gpu/kernels/platform.h"

namespace embsim::EMBSIM_GPU {

// The operators that have kernels of their own. The others come from core/portable/.
Operator<&OperatorTable::tbe_forward> tbe_forward;
Operator<&OperatorTable::tbe_backward> tbe_backward;
Operator<&OperatorTable::linearize_cache_indices> linearize_cache_indices;
Operator<&OperatorTable::make_lru_directory> make_lru_directory;
Operator<&OperatorTable::make_lfu_directory> make_lfu_directory;
Operator<&OperatorTable::make_direct_directory> make_direct_directory;
Operator<&OperatorTable::make_key_index> make_key_index;
Operator<&OperatorTable::update_usage> update_usage;

/// The part of `tbe_forward` that serves `Pooling::none`.
Operator<&OperatorTable::tbe_forward> tbe_forward_unpooled;

}  // namespace embsim::EMBSIM_GPU
