#include "embsim/bounds_check.h"

#include "core/base/text.h"
#include "core/ops/operator_table.h"
#include "core/ops/preconditions.h"

namespace embsim {

void bounds_check_indices(Stream& stream, const BoundsCheckArgs& args) {
  const auto run =
      implementation(stream, &OperatorTable::bounds_check_indices, "bounds_check_indices");
  require_integers(args.indices, "indices");
  require_integers(args.offsets, "offsets");
  require_countable(args.indices.size());
  require_view(stream, args.indices, "indices");
  require_view(stream, args.offsets, args.shape.bags() + 1, "offsets");
  require_size(std::ssize(args.rows_per_table), args.shape.features(), "rows_per_table");
  for (std::size_t f = 0; f < args.rows_per_table.size(); ++f) {
    if (args.rows_per_table[f] > 0) continue;
    throw Error(fmt::format("rows_per_table[{}]", f), fmt::format("is {}", args.rows_per_table[f]),
                "every table needs a row 0");
  }
  if (args.is_padded && stream.backend().memory() == Memory::host) {
    throw Error("is_padded", "is set, but only a GPU pads a batch", "leave it out");
  }
  if (args.mode == BoundsCheckMode::warning) {
    require_view(stream, args.warning, 1, "warning");
    stream.fill(args.warning, 0);
  }
  if (args.mode == BoundsCheckMode::fatal) {
    require_batch(stream, {args.shape, args.indices, args.offsets}, {args.indices.size()});
  }
  if (args.mode != BoundsCheckMode::none) run(stream, args);
}

}  // namespace embsim
