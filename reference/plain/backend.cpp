#include "reference/host_backend.h"
#include "reference/plain/operators.h"

namespace embsim::plain {

// Each operator is defined in the file that is named after it.
Operator<&OperatorTable::tbe_forward> tbe_forward;
Operator<&OperatorTable::tbe_backward> tbe_backward;
Operator<&OperatorTable::bounds_check_indices> bounds_check_indices;
Operator<&OperatorTable::linearize_cache_indices> linearize_cache_indices;
Operator<&OperatorTable::linearize_cache_indices_from_row_idx> linearize_cache_indices_from_row_idx;
Operator<&OperatorTable::get_unique_indices> get_unique_indices;
Operator<&OperatorTable::make_lru_directory> make_directory;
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

const Backend& backend() {
  static constexpr OperatorTable kOperators{
      .tbe_forward = tbe_forward,
      .tbe_backward = tbe_backward,
      .bounds_check_indices = bounds_check_indices,
      .linearize_cache_indices = linearize_cache_indices,
      .linearize_cache_indices_from_row_idx = linearize_cache_indices_from_row_idx,
      .get_unique_indices = get_unique_indices,
      .make_lru_directory = make_directory,
      .make_lfu_directory = make_directory,
      .make_direct_directory = make_directory,
      .move_rows = move_rows,
      .quantize_rows = quantize_rows,
      .pruned_lookup = pruned_lookup,
      .block_bucketize = block_bucketize,
      .make_key_index = make_key_index,
      .init_rows = init_rows,
      .move_records = move_records,
      .select_evicted = select_evicted,
      .count_rows = count_rows,
      .kv_cache_populate = kv_cache_populate,
      .list_misses = list_misses,
      .use_cached_rows = use_cached_rows,
      .drop_cached_rows = drop_cached_rows,
      .mch_find = mch_find,
      .mch_record = mch_record,
      .mch_update = mch_update,
      .hash_find = hash_find,
      .hash_insert = hash_insert,
      .restart_rows = restart_rows,
      .prune_rows = prune_rows,
      .edit_bags = edit_bags,
      .deduplicate_bags = deduplicate_bags,
      .expand_pooled = expand_pooled,
      .expand_pooled_backward = expand_pooled_backward};
  static const HostBackend<HostStream> instance("plain", kOperators);
  return instance;
}

}  // namespace embsim::plain
