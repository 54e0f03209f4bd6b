#include <map>
#include <vector>

#include "core/ops/preconditions.h"
#include "reference/plain/operators.h"

namespace embsim::plain {

void get_unique_indices(Stream& /*stream*/, ConstLinearIdView ids, LinearId max_index,
                        const UniqueIndices& out) {
  std::map<LinearId, std::vector<std::int32_t>> positions_of;
  for (std::int32_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0 || ids[i] > max_index) throw id_outside_space(i, ids[i], max_index);
    positions_of[ids[i]].push_back(i);
  }

  std::int32_t length = 0;
  std::int32_t ordered = 0;
  for (const auto& [id, positions] : positions_of) {
    out.indices[length] = id;
    if (!out.counts.empty()) out.counts[length] = static_cast<std::int32_t>(positions.size());
    if (!out.order.empty()) {
      for (const std::int32_t position : positions) out.order[ordered++] = position;
    }
    ++length;
  }
  out.length[0] = length;
}

}  // namespace embsim::plain
