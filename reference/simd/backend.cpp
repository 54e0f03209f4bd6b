#include "core/portable/operators.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {

const Backend& backend() {
  static constexpr OperatorTable kOperators = portable::with_portable_operators<SimdStream>(
      {.tbe_forward = tbe_forward,
       .tbe_backward = tbe_backward,
       .bounds_check_indices = bounds_check_indices,
       .linearize_cache_indices = linearize_cache_indices,
       .get_unique_indices = get_unique_indices,
       .make_lru_directory = make_lru_directory,
       .make_lfu_directory = make_lfu_directory,
       .make_direct_directory = make_direct_directory,
       .move_rows = move_rows,
       .quantize_rows = quantize_rows,
       .block_bucketize = block_bucketize,
       .make_key_index = make_key_index,
       .move_records = move_records,
       .select_evicted = select_evicted,
       .kv_cache_populate = kv_cache_populate,
       .list_misses = list_misses,
       .mch_find = mch_find,
       .mch_record = mch_record,
       .mch_update = mch_update,
       .hash_find = hash_find,
       .hash_insert = hash_insert,
       .edit_bags = edit_bags,
       .deduplicate_bags = deduplicate_bags,
       .expand_pooled = expand_pooled,
       .expand_pooled_backward = expand_pooled_backward});
  static const HostBackend<SimdStream> instance("simd", kOperators);
  return instance;
}

}  // namespace embsim::simd
