#include "core/ops/forward_segments.h"

namespace embsim {

void list_segments(const ForwardArgs& args, std::vector<ForwardSegment>& segments) {
  const BatchShape& shape = args.batch.shape;
  std::int64_t total_dim = 0;
  for (int f = 0; f < shape.features(); ++f) total_dim += args.table_of(f).dim;

  segments.clear();
  std::int64_t start = 0;
  for (int rank = 0; rank < shape.ranks(); ++rank) {
    for (int f = 0; f < shape.features(); ++f) {
      const TableView& table = args.table_of(f);
      const std::int64_t bags = shape.batch_size(f, rank);
      if (bags == 0) continue;
      const bool halves = table.is_quantized() && table.format.bits == 16;
      segments.push_back(
          {.weights = table.weights.data(),
           .rows = table.rows(),
           .first_bag = shape.first_bag(f, rank),
           .bags = bags,
           .output_start = start,
           .output_stride = shape.is_variable() ? table.dim : total_dim,
           .dim = table.dim,
           .feature = f,
           .stride = table.stride() / (halves ? 2 : 1),
           .dtype = halves ? DType::fp16 : table.weights.dtype(),
           .coding = table.is_quantized() ? RowCoding(table.format, table.dim) : RowCoding()});
      start += shape.is_variable() ? bags * table.dim : table.dim;
    }
  }
}

}  // namespace embsim
