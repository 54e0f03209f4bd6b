#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/ops/forward_segments.h"
#include "core/portable/element_math.h"
#include "embsim/backward.h"

// The tuned backends give each lookup a term. A stable sort then brings each row's terms together,
// in the order of the batch. A lookup's key is its row among all tables' rows.

namespace embsim {

/// What one lookup adds to its row's gradient: `scale` times a row of the output's gradient.
struct Term {
  std::int64_t grad_start;
  float scale;
  std::int32_t table;
};

/// A `TrainedTable` as kernels read it.
struct PlannedTable {
  void* weights;
  float* momentum1;
  float* momentum2;
  std::int64_t first_key;  ///< The sort key of the table's row 0.
  std::int64_t rows;
  int dim;
  int momentum1_width;
  int momentum2_width;
  DType dtype;

  bool operator==(const PlannedTable&) const = default;
};

/// The bags of one `ForwardSegment`, and where their gradients lie in the output's gradient.
struct PlannedBags {
  /// The term of the lookup at `position`, before its per-sample weight.
  EMBSIM_HOST_DEVICE Term term(std::int64_t bag, std::int64_t length, std::int64_t position) const {
    if (pooling == Pooling::none) return {position * grad_stride, 1, table};
    const float scale = pooling == Pooling::mean ? 1 / static_cast<float>(length) : 1;
    return {grad_start + (bag - first_bag) * grad_stride, scale, table};
  }
  bool operator==(const PlannedBags&) const = default;

  std::int64_t first_bag;
  std::int64_t bags;
  std::int64_t grad_start;
  std::int64_t grad_stride;
  std::int32_t table;
  Pooling pooling;
};

/// The tables and bags of one backward step, laid out for the tuned backends.
class BackwardPlan {
 public:
  /// Plans a step, reusing the memory of the last plan. `lookup` is the step's forward pass.
  void rebuild(const BackwardArgs& args, const ForwardArgs& lookup);

  const std::vector<PlannedTable>& tables() const { return tables_; }
  /// The runs of bags, in the order of the batch. No run is empty.
  const std::vector<PlannedBags>& bags() const { return bags_; }
  /// The runs of bags that read one table, in the order of the batch.
  std::span<const PlannedBags> bags_of(int table) const;
  /// The sort key of a pruned id, which is above every row's key.
  std::int64_t sentinel() const { return sentinel_; }
  /// The width of the widest table.
  int max_dim() const { return max_dim_; }

 private:
  std::vector<ForwardSegment> segments_;
  std::vector<PlannedTable> tables_;
  std::vector<PlannedBags> bags_;
  std::vector<PlannedBags> bags_by_table_;
  std::int64_t sentinel_ = 0;
  int max_dim_ = 0;
};

}  // namespace embsim
