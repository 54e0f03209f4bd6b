#include "reference/plain/forward.h"

#include "core/int_array.h"
#include "core/preconditions.h"
#include "reference/host_backend.h"
#include "reference/plain/operators.h"
#include "reference/plain/scalars.h"

namespace embsim::plain {
namespace {

using Eigen::ArrayXd;

ArrayXd read_row(const TableView& table, Row row) {
  ArrayXd values;
  with_scalar(table.weights.dtype(), [&]<class Scalar>(Scalar) {
    const Scalar* first = static_cast<const Scalar*>(table.weights.data()) + row * table.dim;
    values = Eigen::ArrayX<Scalar>::Map(first, table.dim).template cast<double>();
  });
  return values;
}

void require_rows_exist(const ForwardArgs& args) {
  const BatchShape& shape = args.batch.shape;
  const IntArray indices(args.batch.indices);
  const IntArray offsets(args.batch.offsets);
  for (int f = 0; f < shape.features(); ++f) {
    const std::int64_t rows = args.table_of(f).rows();
    for (auto i = offsets[shape.first_bag(f)]; i < offsets[shape.first_bag(f + 1)]; ++i) {
      if (indices[i] == kPruned || (indices[i] >= 0 && indices[i] < rows)) continue;
      throw index_outside_table(i, indices[i], f, rows);
    }
  }
}

struct Pooled {
  ArrayXd values;
  ArrayXd magnitudes;
};

Pooled pool(const ForwardArgs& args, int feature, std::int64_t first, std::int64_t last) {
  const TableView& table = args.table_of(feature);
  const IntArray indices(args.batch.indices);
  const View<const float> weights = args.batch.per_sample_weights;

  Pooled sum{ArrayXd::Zero(table.dim), ArrayXd::Zero(table.dim)};
  for (std::int64_t i = first; i < last; ++i) {
    if (indices[i] == kPruned) continue;
    const ArrayXd term = read_row(table, indices[i]) * (weights.empty() ? 1.0 : weights[i]);
    sum.values += term;
    sum.magnitudes += term.abs();
  }
  if (args.pooling == Pooling::mean && last > first) {
    sum.values /= static_cast<double>(last - first);
    sum.magnitudes /= static_cast<double>(last - first);
  }
  return sum;
}

std::span<const double> span_of(const ArrayXd& array) {
  return {array.data(), static_cast<std::size_t>(array.size())};
}

void visit_unpooled(const ForwardArgs& args, [[maybe_unused]] int threads,
                    const std::function<void(const ExactBag&)>& visit) {
  const BatchShape& shape = args.batch.shape;
  const IntArray offsets(args.batch.offsets);
  for (int f = 0; f < shape.features(); ++f) {
#pragma omp parallel for num_threads(threads)
    for (std::int64_t bag = shape.first_bag(f); bag < shape.first_bag(f + 1); ++bag) {
      for (std::int64_t i = offsets[bag]; i < offsets[bag + 1]; ++i) {
        const Pooled row = pool(args, f, i, i + 1);
        visit({f, bag - shape.first_bag(f), i, 1, i * args.table_of(f).dim, span_of(row.values),
               span_of(row.magnitudes)});
      }
    }
  }
}

void visit_pooled(const ForwardArgs& args, [[maybe_unused]] int threads,
                  const std::function<void(const ExactBag&)>& visit) {
  const BatchShape& shape = args.batch.shape;
  const IntArray offsets(args.batch.offsets);

  // Hand out the output in its own order: by rank, feature and sample, or by sample and feature.
  struct Slot {
    int feature;
    std::int64_t bag;
    std::int64_t output_start;
  };
  std::vector<Slot> slots;
  std::int64_t written = 0;
  const auto append = [&](int feature, std::int64_t bag) {
    slots.push_back({feature, bag, written});
    written += args.table_of(feature).dim;
  };
  if (shape.is_variable()) {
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

#pragma omp parallel for num_threads(threads)
  for (const Slot& slot : slots) {
    const std::int64_t first = offsets[slot.bag];
    const std::int64_t last = offsets[slot.bag + 1];
    const Pooled sum = pool(args, slot.feature, first, last);
    visit({slot.feature, slot.bag - shape.first_bag(slot.feature), first, last - first,
           slot.output_start, span_of(sum.values), span_of(sum.magnitudes)});
  }
}

}  // namespace

void for_each_exact_bag(const ForwardArgs& args, int threads,
                        const std::function<void(const ExactBag&)>& visit) {
  require_rows_exist(args);
  if (args.pooling == Pooling::none) return visit_unpooled(args, threads, visit);
  visit_pooled(args, threads, visit);
}

void tbe_forward(Stream& stream, const ForwardArgs& args, AnyView output) {
  for_each_exact_bag(args, threads_of(stream), [&](const ExactBag& bag) {
    with_scalar(output.dtype(), [&]<class Scalar>(Scalar) {
      Scalar* out = static_cast<Scalar*>(output.data()) + bag.output_start;
      for (const double value : bag.values) *out++ = static_cast<Scalar>(static_cast<float>(value));
    });
  });
}

}  // namespace embsim::plain
