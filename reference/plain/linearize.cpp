#include "core/ops/preconditions.h"
#include "reference/plain/integers.h"
#include "reference/plain/operators.h"

namespace embsim::plain {

void linearize_cache_indices(Stream& /*stream*/, const CacheSpace& space, const JaggedView& batch,
                             LinearIdView out, std::int64_t indices_base_offset) {
  const Integers indices{batch.indices};
  const Integers offsets{batch.offsets};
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

void linearize_cache_indices_from_row_idx(Stream& /*stream*/, const CacheSpace& space,
                                          ConstAnyView features, ConstAnyView rows, AnyView out) {
  for (std::int64_t i = 0; i < out.size(); ++i) {
    const std::int64_t feature = Integers{features}[i];
    const Row row = Integers{rows}[i];
    if (feature < 0 || feature >= space.features()) throw bad_update(i, feature, row, space);

    const auto f = static_cast<int>(feature);
    const bool real = space.is_cached(f) && row >= 0;
    if (real && row >= space.rows(f)) throw bad_update(i, feature, row, space);
    set_integer(out, i, real ? space.first_id(f) + row : space.sentinel());
  }
}

}  // namespace embsim::plain
