#pragma once

#include "core/ops/operator_table.h"
#include "gpu/kernels/platform.h"

namespace embsim::EMBSIM_GPU {

Operator<&OperatorTable::tbe_forward> tbe_forward;
Operator<&OperatorTable::tbe_backward> tbe_backward;
Operator<&OperatorTable::bounds_check_indices> bounds_check_indices;
Operator<&OperatorTable::linearize_cache_indices> linearize_cache_indices;
Operator<&OperatorTable::linearize_cache_indices_from_row_idx> linearize_cache_indices_from_row_idx;
Operator<&OperatorTable::get_unique_indices> get_unique_indices;
Operator<&OperatorTable::make_lru_directory> make_lru_directory;
Operator<&OperatorTable::make_lfu_directory> make_lfu_directory;
Operator<&OperatorTable::make_direct_directory> make_direct_directory;
Operator<&OperatorTable::move_rows> move_rows;
Operator<&OperatorTable::quantize_rows> quantize_rows;
Operator<&OperatorTable::pruned_lookup> pruned_lookup;
Operator<&OperatorTable::block_bucketize> block_bucketize;
Operator<&OperatorTable::make_key_index> make_key_index;
Operator<&OperatorTable::init_rows> init_rows;
Operator<&OperatorTable::move_records> move_records;
Operator<&OperatorTable::select_evicted> select_evicted;
Operator<&OperatorTable::count_rows> count_rows;
Operator<&OperatorTable::kv_cache_populate> kv_cache_populate;
Operator<&OperatorTable::list_misses> list_misses;
Operator<&OperatorTable::use_cached_rows> use_cached_rows;
Operator<&OperatorTable::drop_cached_rows> drop_cached_rows;
Operator<&OperatorTable::mch_find> mch_find;
Operator<&OperatorTable::mch_record> mch_record;
Operator<&OperatorTable::mch_update> mch_update;
Operator<&OperatorTable::hash_find> hash_find;
Operator<&OperatorTable::hash_insert> hash_insert;
Operator<&OperatorTable::restart_rows> restart_rows;
Operator<&OperatorTable::prune_rows> prune_rows;
Operator<&OperatorTable::edit_bags> edit_bags;
Operator<&OperatorTable::deduplicate_bags> deduplicate_bags;
Operator<&OperatorTable::expand_pooled> expand_pooled;
Operator<&OperatorTable::expand_pooled_backward> expand_pooled_backward;
Operator<&OperatorTable::count_step> count_step;
Operator<&OperatorTable::prepare_update> prepare_update;

/// The part of `tbe_forward` that serves `Pooling::none`.
Operator<&OperatorTable::tbe_forward> tbe_forward_unpooled;

}  // namespace embsim::EMBSIM_GPU
