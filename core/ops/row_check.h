#pragma once

#include <algorithm>
#include <limits>
#include <type_traits>

#include "core/portable/int_array.h"
#include "embsim/batch.h"

// A quick test that spares a batch on the host the search for bad ids, which it seldom has.

namespace embsim {

/// Whether each id is `kPruned`, or from 0 to below both `rows` and the largest `Id`. The loop has
/// no branch, and becomes vector code: any other id leaves a sign bit.
template <class Id>
bool are_rows(View<const Id> ids, std::int64_t rows) {
  using Bits = std::make_unsigned_t<Id>;
  const auto last = static_cast<Bits>(std::min<Row>(rows, std::numeric_limits<Id>::max()) - 1);
  Bits signs = 0;
  for (const Id id : ids) signs |= (static_cast<Bits>(id) + 1) | (last - static_cast<Bits>(id));
  return static_cast<Id>(signs) >= 0;
}

/// Whether `are_rows` holds for each feature f, whose table has `rows_of(f)` rows. The offsets must
/// rise, and lie within the indices.
template <class RowsOf>
bool has_only_rows(const JaggedView& batch, const RowsOf& rows_of) {
  const IntArray offsets(batch.offsets);
  return visit_ints(batch.indices, [&](auto ids) {
    for (int f = 0; f < batch.shape.features(); ++f) {
      const std::int64_t first = offsets[batch.shape.first_bag(f)];
      const std::int64_t end = offsets[batch.shape.first_bag(f + 1)];
      if (!are_rows(ids.subview(first, end - first), rows_of(f))) return false;
    }
    return true;
  });
}

}  // namespace embsim
