#include "reference/plain/forward.h"

#include "core/base/threads.h"
#include "core/ops/preconditions.h"
#include "reference/host_backend.h"
#include "reference/plain/integers.h"
#include "reference/plain/operators.h"
#include "reference/plain/quantize.h"
#include "reference/plain/rows.h"

namespace embsim::plain {
namespace {

using Eigen::ArrayXd;

void require_rows_exist(const ForwardArgs& args) {
  const BatchShape& shape = args.batch.shape;
  const Integers indices{args.batch.indices};
  const Integers offsets{args.batch.offsets};
  for (int f = 0; f < shape.features(); ++f) {
    const std::int64_t rows = args.table_of(f).rows();
    for (auto i = offsets[shape.first_bag(f)]; i < offsets[shape.first_bag(f + 1)]; ++i) {
      if (indices[i] == kPruned || (indices[i] >= 0 && indices[i] < rows)) continue;
      throw index_outside_table(i, indices[i], f, rows);
    }
  }
}

}  // namespace

std::vector<Bag> list_bags(const ForwardArgs& args) {
  require_rows_exist(args);
  const BatchShape& shape = args.batch.shape;
  const Integers offsets{args.batch.offsets};
  std::vector<Bag> bags;
  std::int64_t written = 0;
  const auto append = [&](int f, std::int64_t bag) {
    const auto add = [&](std::int64_t first, std::int64_t length) {
      bags.push_back({f, bag - shape.first_bag(f), first, length, written});
      written += args.table_of(f).dim;
    };
    if (args.pooling != Pooling::none) return add(offsets[bag], offsets[bag + 1] - offsets[bag]);
    for (std::int64_t i = offsets[bag]; i < offsets[bag + 1]; ++i) add(i, 1);
  };

  // The output goes by rank, feature and sample, or by sample and feature.
  if (shape.is_variable() || args.pooling == Pooling::none) {
    for (int rank = 0; rank < shape.ranks(); ++rank) {
      for (int f = 0; f < shape.features(); ++f) {
        for (std::int64_t b = 0; b < shape.batch_size(f, rank); ++b) {
          append(f, shape.first_bag(f, rank) + b);
        }
      }
    }
  } else {
    for (std::int64_t b = 0; b < shape.batch_size(0, 0); ++b) {
      for (int f = 0; f < shape.features(); ++f) append(f, shape.first_bag(f) + b);
    }
  }
  return bags;
}

ExactBag pool(const ForwardArgs& args, const Bag& bag, const CachedRows& cache) {
  const TableView& table = args.table_of(bag.feature);
  const Integers indices{args.batch.indices};
  const View<const float> weights = args.batch.per_sample_weights;

  ExactBag sum{std::vector<double>(table.dim), std::vector<double>(table.dim)};
  auto values = ArrayXd::Map(sum.values.data(), table.dim);
  auto magnitudes = ArrayXd::Map(sum.magnitudes.data(), table.dim);
  for (std::int64_t i = bag.first_index; i < bag.first_index + bag.length; ++i) {
    if (indices[i] == kPruned) continue;
    const auto add = [&, weight = weights.empty() ? 1.0 : weights[i]](const ArrayXd& term) {
      values += weight * term;
      magnitudes += (weight * term).abs();
    };
    if (!table.is_quantized()) {
      add(read_row(find_row(table, indices[i], cache, i), table.dim));
    } else if (table.format.bits == 16) {
      add(read_row({elements_from(table.weights, indices[i] * table.stride()).data, DType::fp16},
                   table.dim));
    } else {
      const auto [scale, bias, codes] = read_coded_row(table, indices[i]);
      add(Eigen::ArrayX<std::int64_t>::Map(codes.data(), table.dim).cast<double>() * double{scale});
      add(ArrayXd::Constant(table.dim, bias));
    }
  }
  if (args.pooling == Pooling::mean && bag.length > 0) {
    values /= static_cast<double>(bag.length);
    magnitudes /= static_cast<double>(bag.length);
  }
  return sum;
}

void tbe_forward(Stream& stream, const ForwardArgs& args, const CachedRows& cache, AnyView output) {
  const std::vector<Bag> bags = list_bags(args);
  constexpr std::int64_t kGrain = 16;
  run_ranges(std::ssize(bags), kGrain, threads_of(stream),
             [&](std::int64_t first, std::int64_t last) {
               for (std::int64_t b = first; b < last; ++b) {
                 const std::vector<double> values = pool(args, bags[b], cache).values;
                 write_row(elements_from(output, bags[b].output_start),
                           ArrayXd::Map(values.data(), std::ssize(values)));
               }
             });
}

}  // namespace embsim::plain
