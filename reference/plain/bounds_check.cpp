#include <algorithm>

#include "core/ops/preconditions.h"
#include "reference/plain/integers.h"
#include "reference/plain/operators.h"

namespace embsim::plain {

void bounds_check_indices(Stream& /*stream*/, const BoundsCheckArgs& args) {
  const Integers indices{args.indices};
  const Integers offsets{args.offsets};
  const std::int64_t n = indices.size();
  const BatchShape& shape = args.shape;

  std::int64_t repairs = offsets[shape.bags()] == n ? 0 : 1;
  set_integer(args.offsets, shape.bags(), n);
  for (int f = 0; f < shape.features(); ++f) {
    const std::int64_t rows = args.rows_per_table[f];
    for (std::int64_t bag = shape.first_bag(f); bag < shape.first_bag(f + 1); ++bag) {
      const std::int64_t start = std::clamp<std::int64_t>(offsets[bag], 0, n);
      const std::int64_t end = std::clamp(offsets[bag + 1], start, n);
      if (start != offsets[bag] || end != offsets[bag + 1]) ++repairs;
      set_integer(args.offsets, bag, start);
      set_integer(args.offsets, bag + 1, end);

      for (std::int64_t i = start; i < end; ++i) {
        if (indices[i] == kPruned || (indices[i] >= 0 && indices[i] < rows)) continue;
        if (args.mode == BoundsCheckMode::fatal) throw index_outside_table(i, indices[i], f, rows);
        set_integer(args.indices, i, 0);
        ++repairs;
      }
    }
  }
  if (args.mode == BoundsCheckMode::warning) args.warning[0] = repairs;
}

}  // namespace embsim::plain
