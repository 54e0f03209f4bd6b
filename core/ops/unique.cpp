#include "embsim/unique.h"

#include <limits>

#include "core/base/text.h"
#include "core/ops/operator_table.h"
#include "core/ops/preconditions.h"

namespace embsim {

void get_unique_indices(Stream& stream, ConstLinearIdView ids, LinearId max_index,
                        const UniqueIndices& out) {
  const auto run = implementation(stream, &OperatorTable::get_unique_indices, "get_unique_indices");
  if (max_index < 0 || max_index == std::numeric_limits<LinearId>::max()) {
    throw Error("max_index", fmt::format("{} is out of range", max_index),
                "pass the sentinel, or any other bound on the ids below 2^63 - 1");
  }
  require_countable(ids.size());
  require_view(stream, ids, "ids");
  require_view(stream, out.indices, ids.size(), "out.indices");
  require_view(stream, out.length, 1, "out.length");
  if (!out.counts.empty()) require_view(stream, out.counts, ids.size(), "out.counts");
  if (!out.order.empty()) require_view(stream, out.order, ids.size(), "out.order");
  if (ids.empty()) return stream.fill(out.length, 0);
  run(stream, ids, max_index, out);
}

}  // namespace embsim
