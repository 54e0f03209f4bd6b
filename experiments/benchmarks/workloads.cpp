#include "experiments/benchmarks/workloads.h"

#include <memory>

#include "core/names.h"
#include "core/text.h"
#include "core/zipf.h"
#include "embsim/backward.h"
#include "embsim/cache.h"
#include "embsim/forward.h"
#include "embsim/linearize.h"
#include "embsim/unique.h"

namespace embsim {
namespace {

/// Batches in a backend's memory, handed out in turn.
class Batches {
 public:
  /// With `linear`, the indices are linear ids.
  Batches(Stream& stream, const WorkloadShape& shape, bool linear)
      : shape_(BatchShape::fixed(shape.tables, shape.batch_size)),
        lookups_(shape_.bags() * shape.bag),
        offsets_(stream.backend()),
        indices_(stream.backend()) {
    std::vector<std::int64_t> values;
    for (std::int64_t bag = 0; bag <= shape_.bags(); ++bag) values.push_back(bag * shape.bag);
    offsets_.assign(stream, values);

    const ZipfRows popularity(shape.rows, shape.zipf);
    Random random(0);
    values.resize(shape.batches * lookups_);
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      const std::int64_t table = i % lookups_ / (lookups_ / shape.tables);
      values[i] = popularity(random) + (linear ? table * shape.rows : 0);
    }
    indices_.assign(stream, values);
  }

  std::int64_t lookups() const { return lookups_; }

  View<const std::int64_t> next_ids() {
    next_ = (next_ + lookups_) % indices_.size();
    return indices_.view().subview(next_, lookups_);
  }
  JaggedView next() { return {shape_, next_ids(), offsets_.view()}; }

 private:
  BatchShape shape_;
  std::int64_t lookups_;
  Buffer<std::int64_t> offsets_;
  Buffer<std::int64_t> indices_;
  std::int64_t next_ = 0;
};

template <class T>
auto shared_buffer(Stream& stream, std::int64_t size) {
  auto buffer = std::make_shared<Buffer<T>>(stream.backend(), size);
  stream.fill(buffer->view(), 0x3c);  // An ordinary number in every float type.
  return buffer;
}

Workload forward(Stream& stream, const WorkloadShape& shape) {
  const auto batches = std::make_shared<Batches>(stream, shape, false);
  const std::int64_t row_bytes = std::int64_t{shape.dim} * size_of(shape.dtype);
  const auto weights = shared_buffer<std::byte>(stream, shape.tables * shape.rows * row_bytes);
  std::vector<TableView> tables;
  for (int t = 0; t < shape.tables; ++t) {
    tables.push_back({{weights->data() + t * shape.rows * row_bytes, shape.rows * shape.dim,
                       shape.dtype, stream.backend().memory()},
                      shape.dim});
  }
  const auto output = shared_buffer<float>(
      stream, forward_output_size({tables, {}, batches->next(), shape.pooling}));
  return {[&stream, batches, weights, tables, output, pooling = shape.pooling] {
            tbe_forward(stream, {tables, {}, batches->next(), pooling}, output->view());
          },
          batches->lookups(), batches->lookups() * (row_bytes + 8) + output->size() * 4};
}

/// With row-wise Adagrad.
Workload backward(Stream& stream, const WorkloadShape& shape) {
  const auto batches = std::make_shared<Batches>(stream, shape, false);
  const std::int64_t row_bytes = std::int64_t{shape.dim} * size_of(shape.dtype);
  const auto weights = shared_buffer<std::byte>(stream, shape.tables * shape.rows * row_bytes);
  const auto state = shared_buffer<float>(stream, shape.tables * shape.rows);
  const auto grad = shared_buffer<float>(stream, shape.tables * shape.batch_size * shape.dim);
  std::vector<TrainedTable> tables;
  for (int t = 0; t < shape.tables; ++t) {
    tables.push_back({{weights->data() + t * shape.rows * row_bytes, shape.rows * shape.dim,
                       shape.dtype, stream.backend().memory()},
                      shape.dim,
                      state->view().subview(t * shape.rows, shape.rows)});
  }
  return {[&stream, batches, weights, state, grad, tables] {
            tbe_backward(stream, {.tables = tables,
                                  .batch = batches->next(),
                                  .grad_output = grad->view(),
                                  .optimizer = {.type = OptimizerType::exact_row_wise_adagrad}});
          },
          batches->lookups(), batches->lookups() * 8 + grad->size() * 4};
}

Workload linearize(Stream& stream, const WorkloadShape& shape) {
  const auto batches = std::make_shared<Batches>(stream, shape, false);
  std::vector<std::int64_t> cumsum;
  for (int t = 0; t <= shape.tables; ++t) cumsum.push_back(t * shape.rows);
  const auto out = shared_buffer<LinearId>(stream, batches->lookups());
  return {[&stream, batches, out, space = CacheSpace(cumsum)] {
            linearize_cache_indices(stream, space, batches->next(), out->view());
          },
          batches->lookups(), batches->lookups() * 16};
}

Workload unique(Stream& stream, const WorkloadShape& shape) {
  const auto batches = std::make_shared<Batches>(stream, shape, true);
  const auto ids = shared_buffer<LinearId>(stream, batches->lookups());
  const auto counts = shared_buffer<std::int32_t>(stream, batches->lookups());
  const auto length = shared_buffer<std::int32_t>(stream, 1);
  return {[=, &stream] {
            get_unique_indices(stream, batches->next_ids(), shape.tables * shape.rows,
                               {ids->view(), length->view(), counts->view()});
          },
          batches->lookups(), batches->lookups() * 8};
}

Workload prefetch(Stream& stream, const WorkloadShape& shape) {
  const auto batches = std::make_shared<Batches>(stream, shape, true);
  const std::int64_t rows = shape.tables * shape.rows;
  CacheConfig config{.sentinel = rows, .algorithm = shape.cache};
  config.sets = cache_sets_for(rows, 0.05, config.ways());
  const std::shared_ptr directory = make_cache_directory(stream, config);
  const auto locations = shared_buffer<CacheLine>(stream, batches->lookups());
  return {[=, &stream] { directory->prefetch(stream, batches->next_ids(), locations->view()); },
          batches->lookups(), batches->lookups() * 12};
}

}  // namespace

std::string Benchmark::name() const {
  const std::string rows =
      op.starts_with("tbe_")
          ? formatted("/{}/{}/dim:{}", name_of(shape.pooling), name_of(shape.dtype), shape.dim)
      : op == "cache_prefetch" ? formatted("/{}", name_of(shape.cache))
                               : "";
  return formatted("{}{}/bag:{}/zipf:{}", op, rows, shape.bag, shape.zipf);
}

Workload Benchmark::prepare(Stream& stream) const {
  const auto make = op == "tbe_forward"               ? forward
                    : op == "tbe_backward"            ? backward
                    : op == "linearize_cache_indices" ? linearize
                    : op == "get_unique_indices"      ? unique
                                                      : prefetch;
  Workload workload = make(stream, shape);
  for (int call = 0; call < std::min(shape.batches, 8); ++call) workload.call();
  stream.synchronize();
  return workload;
}

std::vector<Benchmark> list_benchmarks(const WorkloadShape& base) {
  std::vector<Benchmark> list;
  for (const double zipf : {0.0, 1.05}) {
    WorkloadShape shape = base;
    shape.zipf = zipf;
    for (const char* op : {"linearize_cache_indices", "get_unique_indices"}) {
      list.push_back({op, shape});
    }
    using enum CacheAlgorithm;
    for (const CacheAlgorithm cache : {lru, lfu, direct_mapped}) {
      shape.cache = cache;
      list.push_back({"cache_prefetch", shape});
    }
    for (const DType dtype : {DType::fp32, DType::fp16}) {
      for (const int dim : {32, 128}) {
        shape.dtype = dtype;
        shape.dim = dim;
        list.push_back({"tbe_forward", shape});
        list.push_back({"tbe_backward", shape});
      }
    }
    // The same number of lookups, each with an output row of its own.
    shape.dtype = DType::fp32;
    shape.batch_size *= shape.bag;
    shape.bag = 1;
    list.push_back({"tbe_forward", shape});
    shape.pooling = Pooling::none;
    list.push_back({"tbe_forward", shape});
  }
  return list;
}

}  // namespace embsim
