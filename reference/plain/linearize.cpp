#include "core/int_array.h"
#include "core/preconditions.h"
#include "reference/plain/operators.h"

namespace embsim::plain {

void linearize_cache_indices(Stream& /*stream*/, const CacheSpace& space, const JaggedView& batch,
                             View<LinearId> out, std::int64_t indices_base_offset) {
  const IntArray indices(batch.indices);
  const IntArray offsets(batch.offsets);
  int f = 0;
  for (std::int64_t i = 0; i < indices.size(); ++i) {
    while (offsets[batch.shape.first_bag(f + 1)] <= i + indices_base_offset) ++f;

    if (!space.is_cached(f) || indices[i] < 0) {
      out[i] = space.sentinel();
    } else if (indices[i] < space.rows(f)) {
      out[i] = space.first_id(f) + indices[i];
    } else {
      throw index_outside_table(i, indices[i], f, space.rows(f));
    }
  }
}

}  // namespace embsim::plain
