#include <hwy/targets.h>

#include <cstdlib>

#include "core/base/text.h"
#include "core/portable/operators.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {
namespace {

/// With `EMBSIM_SIMD=avx2`, a processor that has AVX-512 runs the kernels of one that has not.
void limit_instructions() {
  const char* given = std::getenv("EMBSIM_SIMD");
  if (given == nullptr || *given == 0) return;
  if (std::string_view(given) != "avx2")
    throw Error("EMBSIM_SIMD", "is " + in_quotes(given), "set it to avx2, or unset it");
  hwy::DisableTargets(HWY_AVX2 - 1);  // Highway gives the wider sets the lower bits.
}

}  // namespace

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
  static const auto instance = [] {
    limit_instructions();
    return HostBackend<SimdStream>("simd", kOperators);
  }();
  return instance;
}

}  // namespace embsim::simd
