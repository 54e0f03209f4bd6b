#pragma once

#include "core/ops/operator_table.h"

// The fast CPU path. Highway compiles each kernel for several instruction sets and picks one at
// run time.

namespace embsim::simd {

/// The `simd` backend.
const Backend& backend();

/// Throws for the first id that is outside its table.
void require_rows_exist(const ForwardArgs& args);

// The operators that are tuned for this backend. The others come from core/portable/.
Operator<&OperatorTable::tbe_forward> tbe_forward;
Operator<&OperatorTable::tbe_backward> tbe_backward;
Operator<&OperatorTable::bounds_check_indices> bounds_check_indices;
Operator<&OperatorTable::linearize_cache_indices> linearize_cache_indices;
Operator<&OperatorTable::get_unique_indices> get_unique_indices;
Operator<&OperatorTable::make_lru_directory> make_lru_directory;
Operator<&OperatorTable::make_lfu_directory> make_lfu_directory;
Operator<&OperatorTable::make_direct_directory> make_direct_directory;
Operator<&OperatorTable::move_rows> move_rows;
Operator<&OperatorTable::block_bucketize> block_bucketize;
Operator<&OperatorTable::quantize_rows> quantize_rows;
Operator<&OperatorTable::make_key_index> make_key_index;
Operator<&OperatorTable::mch_find> mch_find;
Operator<&OperatorTable::mch_record> mch_record;
Operator<&OperatorTable::mch_update> mch_update;
Operator<&OperatorTable::hash_find> hash_find;
Operator<&OperatorTable::hash_insert> hash_insert;
Operator<&OperatorTable::move_records> move_records;
Operator<&OperatorTable::select_evicted> select_evicted;
Operator<&OperatorTable::kv_cache_populate> kv_cache_populate;
Operator<&OperatorTable::list_misses> list_misses;
Operator<&OperatorTable::edit_bags> edit_bags;
Operator<&OperatorTable::deduplicate_bags> deduplicate_bags;
Operator<&OperatorTable::expand_pooled> expand_pooled;
Operator<&OperatorTable::expand_pooled_backward> expand_pooled_backward;

}  // namespace embsim::simd
