#include "core/ops/backward_plan.h"

#include <algorithm>
#include <utility>

namespace embsim {

void BackwardPlan::rebuild(const BackwardArgs& args, const ForwardArgs& lookup) {
  tables_.clear();
  sentinel_ = max_dim_ = 0;
  for (const TrainedTable& table : args.tables) {
    const std::int64_t rows = table.weights.size() / table.dim;
    const StateWidths widths = state_widths(args.optimizer.type, table.dim);
    tables_.push_back({table.weights.data(), table.momentum1.data(), table.momentum2.data(),
                       sentinel_, rows, table.dim, widths.momentum1, widths.momentum2,
                       table.weights.dtype()});
    sentinel_ += rows;
    max_dim_ = std::max(max_dim_, table.dim);
  }

  list_segments(lookup, segments_);
  bags_.clear();
  for (const ForwardSegment& segment : segments_) {
    bags_.push_back({segment.first_bag, segment.bags, segment.output_start,
                     args.pooling == Pooling::none ? segment.dim : segment.output_stride,
                     lookup.table_index(segment.feature), args.pooling});
  }
  std::ranges::sort(bags_, {}, &PlannedBags::first_bag);
  bags_by_table_ = bags_;
  std::ranges::sort(bags_by_table_, {},
                    [](const PlannedBags& bags) { return std::pair(bags.table, bags.first_bag); });
}

std::span<const PlannedBags> BackwardPlan::bags_of(int table) const {
  const auto [first, last] =
      std::ranges::equal_range(bags_by_table_, table, {}, &PlannedBags::table);
  return {first, last};
}

}  // namespace embsim
