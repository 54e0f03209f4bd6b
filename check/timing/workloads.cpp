#include "check/timing/workloads.h"

#include <algorithm>

#include "check/registry.h"
#include "core/base/text.h"
#include "core/names.h"

namespace embsim {

std::string ShapedOperator::name() const {
  const std::string rows =
      timed.shapes.has_rows
          ? fmt::format("/{}/{}/dim:{}", name_of(shape.pooling), name_of(shape.dtype), shape.dim)
          : "";
  return fmt::format("{}{}/bag:{}/zipf:{}", timed.name(), rows, shape.bag, shape.zipf);
}

std::vector<ShapedOperator> shaped_operators(const WorkloadShape& base, bool thorough) {
  std::vector<ShapedOperator> list;
  for (const double zipf : {1.05, 0.0}) {
    for (const TimedOperator& timed : timed_operators()) {
      const TimedShapes wanted = thorough ? timed.shapes : TimedShapes();
      if (zipf == 0 && !wanted.uniform_ids) continue;
      WorkloadShape shape = base;
      shape.zipf = zipf;
      const auto add = [&](DType dtype, int dim) {
        shape.dtype = dtype;
        shape.dim = dim;
        list.push_back({timed, shape});
      };
      add(DType::fp32, 32);
      if (wanted.wide_rows) add(DType::fp32, 128);
      if (wanted.fp16) add(DType::fp16, 32);
      if (wanted.fp16) add(DType::fp16, 128);
      if (!wanted.single_ids) continue;
      // The same number of lookups, each with an output row of its own.
      shape.batch_size *= std::exchange(shape.bag, 1);
      add(DType::fp32, 128);
      shape.pooling = Pooling::none;
      add(DType::fp32, 128);
    }
  }
  return list;
}

double copy_rate(Stream& stream, std::int64_t bytes) {
  const Buffer<std::byte> from(stream.backend(), bytes);
  const Buffer<std::byte> to(stream.backend(), bytes);
  stream.fill(from.view(), 1);
  double best = 0;
  for (int copy = 0; copy < 7; ++copy) {
    const double seconds = stream.time([&] { stream.copy(from.view(), to.view()); });
    best = std::max(best, 2 * static_cast<double>(bytes) / seconds);
  }
  return best;
}

}  // namespace embsim
