#include "core/portable/bounds_check.h"

#include <algorithm>

#include "core/ops/row_check.h"
#include "core/portable/features.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {
namespace {

/// The check that an index is a row of its feature's table, is pruned, or belongs to no bag.
struct IndexInTable {
  bool operator()(std::int64_t i) const {
    const Row index = indices[i];
    if (index == kPruned || in_range(index, fewest_rows) || i < offsets[0]) return true;
    return in_range(index, rows.at(i));
  }
  Error error(std::int64_t i) const {
    return index_outside_table(i, indices[i], rows.feature_at(i), rows.at(i));
  }

  MutableIntArray indices;
  IntArray offsets;
  portable::ByFeature<std::int64_t> rows;
  std::int64_t fewest_rows;  ///< An index below this needs no search for its feature.
};

}  // namespace

void bounds_check_indices(Stream& stream, const BoundsCheckArgs& args) {
  auto& cpu = static_cast<SimdStream&>(stream);
  const JaggedView batch{args.shape, args.indices, args.offsets};
  const bool is_fatal = args.mode == BoundsCheckMode::fatal;
  if (!is_fatal) portable::repair_offsets(cpu, args);
  const std::int64_t n = args.indices.size();
  if (n == 0 || args.shape.bags() == 0) return;
  if (has_only_rows(batch, [&](int f) { return args.rows_per_table[f]; })) return;

  const IndexInTable in_table{MutableIntArray(args.indices),
                              IntArray(args.offsets),
                              {cpu, batch, [&](int f) { return args.rows_per_table[f]; }},
                              std::ranges::min(args.rows_per_table)};
  if (is_fatal) return cpu.require(n, in_table);

  const auto repair_index = [=](std::int64_t i) {
    if (in_table(i)) return false;
    in_table.indices.set(i, 0);
    return true;
  };
  if (args.mode == BoundsCheckMode::warning) return cpu.count(n, repair_index, args.warning);
  cpu.for_each(n, repair_index);
}

}  // namespace embsim::simd
