#include "check/timing/workloads.h"

#include <algorithm>
#include <memory>

#include "check/timing/arena.h"
#include "check/timing/workload_groups.h"
#include "core/base/text.h"
#include "core/names.h"
#include "embsim/backward.h"
#include "embsim/embedding.h"
#include "embsim/forward.h"
#include "embsim/linearize.h"
#include "embsim/unique.h"

namespace embsim {
namespace {

constexpr double kLoadFactor = 0.2;

/// Of a batch's distinct rows, with their optimizer's state.
double row_bytes(const WorkloadData& data, OptimizerType optimizer) {
  const std::vector<double> rows = data.distinct_rows();
  double bytes = 0;
  for (std::size_t t = 0; t < rows.size(); ++t) {
    const TableSpec& table = data.tables[t];
    const auto [first, second] = state_widths(optimizer, table.dim);
    bytes += rows[t] * (table.dim * size_of(table.dtype) + 4 * (first + second));
  }
  return bytes;
}

/// What forward and backward share.
struct Lookup {
  Lookup(Stream& stream, const WorkloadData& data, OptimizerType optimizer)
      : arena(stream, data),
        tables(arena.make_tables(data, optimizer)),
        feature_table_map(data.feature_table_map),
        pooling(data.tables.front().pooling) {
    for (const TrainedTable& table : tables) views.push_back({table.weights, table.dim});
    std::tie(output, output_bytes) = arena.make_output([&](const JaggedView& batch) {
      return forward_output_size({views, feature_table_map, batch, pooling});
    });
  }

  Arena arena;
  std::vector<TrainedTable> tables;
  std::vector<TableView> views;
  std::vector<int> feature_table_map;
  Pooling pooling;
  View<float> output;
  double output_bytes = 0;
};

Workload forward(Stream& stream, const WorkloadData& data) {
  const auto it = std::make_shared<Lookup>(stream, data, OptimizerType::exact_sgd);
  return {[it, &stream] {
            const Arena::Batch& batch = it->arena.next();
            tbe_forward(stream, {it->views, it->feature_table_map, batch.jagged, it->pooling},
                        it->output.subview(0, batch.output_size));
          },
          data.lookups(),
          data.batch_bytes() + it->output_bytes + row_bytes(data, OptimizerType::exact_sgd)};
}

Workload backward(OptimizerType optimizer, Stream& stream, const WorkloadData& data) {
  const auto it = std::make_shared<Lookup>(stream, data, optimizer);
  return {[it, optimizer, &stream] {
            const Arena::Batch& batch = it->arena.next();
            tbe_backward(stream, {it->tables,
                                  it->feature_table_map,
                                  batch.jagged,
                                  it->pooling,
                                  it->output.subview(0, batch.output_size),
                                  {.type = optimizer}});
          },
          data.lookups(), data.batch_bytes() + it->output_bytes + 2 * row_bytes(data, optimizer)};
}

/// Prefetch, forward and backward through an LRU cache. Its bytes leave out the rows that it moves.
Workload module_step(Stream& stream, const WorkloadData& data) {
  const auto arena = std::make_shared<Arena>(stream, data);
  const auto module = std::make_shared<TableBatchedEmbedding>(
      stream, EmbeddingOptions{data.tables,
                               data.feature_table_map,
                               {.type = kUsualOptimizer},
                               {.load_factor = kLoadFactor}});
  const auto size_for = [&](const JaggedView& batch) { return module->output_size(batch); };
  const auto output = arena->make_output(size_for);
  const View<float> grad = arena->make_output(size_for).first;
  return {[=, &stream] {
            const Arena::Batch& batch = arena->next();
            module->forward(stream, batch.jagged, output.first.subview(0, batch.output_size));
            module->backward(stream, grad.subview(0, batch.output_size));
          },
          data.lookups(),
          2 * (data.batch_bytes() + output.second + row_bytes(data, kUsualOptimizer)) +
              row_bytes(data, OptimizerType::exact_sgd)};
}

Workload bounds_check(Stream& stream, const WorkloadData& data) {
  const auto arena = std::make_shared<Arena>(stream, data);
  const View warning = arena->array<std::int64_t>(1);
  std::vector<std::int64_t> rows;
  for (const int table : data.feature_table_map) rows.push_back(data.tables[table].rows);
  return {[=, &stream] {
            const Arena::Batch& batch = arena->next();
            bounds_check_indices(stream, {rows, batch.jagged.shape, batch.indices, batch.offsets,
                                          BoundsCheckMode::warning, warning});
          },
          data.lookups(), 8 * data.lookups()};
}

Workload linearize(Stream& stream, const WorkloadData& data) {
  const auto arena = std::make_shared<Arena>(stream, data);
  const View out = arena->per_index<LinearId>();
  return {[=, &stream] {
            const Arena::Batch& batch = arena->next();
            linearize_cache_indices(stream, arena->space, batch.jagged,
                                    out.subview(0, batch.indices.size()));
          },
          data.lookups(), 16 * data.lookups()};
}

Workload linearize_rows(Stream& stream, const WorkloadData& data) {
  const auto arena = std::make_shared<Arena>(stream, data);
  arena->list_features(data);
  const View out = arena->per_index<LinearId>();
  return {[=, &stream] {
            const Arena::Batch& batch = arena->next();
            linearize_cache_indices_from_row_idx(stream, arena->space, batch.features,
                                                 batch.indices,
                                                 out.subview(0, batch.indices.size()));
          },
          data.lookups(), 24 * data.lookups()};
}

Workload unique(Stream& stream, const WorkloadData& data) {
  const auto arena = std::make_shared<Arena>(stream, data);
  arena->linearize();
  const View distinct = arena->per_index<LinearId>();
  const View counts = arena->per_index<std::int32_t>();
  const View length = arena->array<std::int32_t>(1);
  return {[=, &stream] {
            const View ids = arena->next().ids;
            get_unique_indices(
                stream, ids, arena->space.sentinel(),
                {distinct.subview(0, ids.size()), length, counts.subview(0, ids.size())});
          },
          data.lookups(), 8 * data.lookups()};
}

Workload prefetch(CacheAlgorithm algorithm, Stream& stream, const WorkloadData& data) {
  const auto arena = std::make_shared<Arena>(stream, data);
  arena->linearize();
  CacheConfig config{.sentinel = arena->space.sentinel(), .algorithm = algorithm};
  config.sets = cache_sets_for(config.sentinel, kLoadFactor, config.ways());
  const std::shared_ptr directory = make_cache_directory(stream, config);
  const View locations = arena->per_index<CacheLine>();
  return {[=, &stream] {
            const View ids = arena->next().ids;
            directory->prefetch(stream, ids, locations.subview(0, ids.size()));
          },
          data.lookups(), 12 * data.lookups()};
}

/// One for each value of the enumeration that `prepare` takes first.
template <class Enum>
void add_variants(const char* op, Workload (*prepare)(Enum, Stream&, const WorkloadData&),
                  std::vector<TimedOperator>& list) {
  for (const std::string_view name : kNames<Enum>) {
    list.push_back({op, std::string(name), std::bind_front(prepare, parse_name<Enum>(name, op))});
  }
}

}  // namespace

std::vector<TimedOperator> timed_operators() {
  std::vector<TimedOperator> list{{"bounds_check_indices", "", bounds_check},
                                  {"linearize_cache_indices", "", linearize},
                                  {"linearize_cache_indices_from_row_idx", "", linearize_rows},
                                  {"get_unique_indices", "", unique}};
  add_variants("cache_prefetch", prefetch, list);
  list.push_back({"tbe_forward", "", forward});
  add_variants("tbe_backward", backward, list);
  list.push_back({"tbe_cached_step", "", module_step});
  for (const auto& group :
       {timed_keyed_operators(), timed_inference_operators(), timed_postprocs()})
    list.insert(list.end(), group.begin(), group.end());
  return list;
}

std::string ShapedOperator::name() const {
  const std::string rows =
      timed.op.starts_with("tbe_") || timed.op.starts_with("kv_") || timed.op == "quantize_rows"
          ? fmt::format("/{}/{}/dim:{}", name_of(shape.pooling), name_of(shape.dtype), shape.dim)
          : "";
  return fmt::format("{}{}/bag:{}/zipf:{}", timed.name(), rows, shape.bag, shape.zipf);
}

std::vector<ShapedOperator> shaped_operators(const WorkloadShape& base, bool thorough) {
  std::vector<ShapedOperator> list;
  for (const double zipf : {1.05, 0.0}) {
    for (const TimedOperator& timed : timed_operators()) {
      const bool forward = timed.op == "tbe_forward";
      const bool is_main = thorough && (forward || timed.variant == name_of(kUsualOptimizer));
      const bool also_wide =
          thorough && (timed.op == "tbe_forward_quantized" || timed.op == "kv_forward");
      if (zipf == 0 && !is_main && !(thorough && timed.op == "cache_prefetch")) continue;
      WorkloadShape shape = base;
      shape.zipf = zipf;
      const auto add = [&](DType dtype, int dim) {
        shape.dtype = dtype;
        shape.dim = dim;
        list.push_back({timed, shape});
      };
      add(DType::fp32, 32);
      if (is_main || also_wide) add(DType::fp32, 128);
      if (!is_main) continue;
      add(DType::fp16, 32);
      add(DType::fp16, 128);
      if (!forward) continue;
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
