#include <memory>
#include <numeric>

#include "check/timing/arena.h"
#include "check/timing/workload_groups.h"
#include "runtime/tables/kv/keyed_bags.h"
#include "runtime/tables/zch/collision_map.h"

namespace embsim {
namespace {

/// Resident rows, all of the first table's width and type. Every key has its row beforehand.
Workload key_value(bool trains, Stream& stream, const WorkloadData& data) {
  const TableSpec& first = data.tables.front();
  const Optimizer optimizer{.type = trains ? kUsualOptimizer : OptimizerType::exact_sgd};
  const RecordLayout layout{first.dim, first.dtype, state_widths(optimizer.type, first.dim)};
  const auto bags = std::make_shared<KeyedBags>(
      stream.backend(),
      make_resident_rows(
          stream, {std::vector(data.tables.size(), Buckets::over(0, 1)), layout, {.range = 0.01F}}),
      data.feature_table_map, first.pooling);
  const auto arena = std::make_shared<Arena>(stream, data);
  const auto size_for = [&](const JaggedView& batch) { return bags->output_size(batch); };
  const auto output = arena->make_output(size_for);
  const View<float> grad = arena->make_output(size_for).first;
  const auto call = [=, &stream] {
    const Arena::Batch& batch = arena->next();
    bags->forward(stream, batch.jagged, output.first.subview(0, batch.output_size), 1);
    if (trains) bags->backward(stream, grad.subview(0, batch.output_size), optimizer, 1);
  };
  for (std::size_t b = 0; b < data.batches.size(); ++b) call();

  const std::vector<double> rows = data.distinct_rows();
  const double row_bytes = layout.bytes() * std::accumulate(rows.begin(), rows.end(), 0.0);
  const double forward_bytes = data.batch_bytes() + output.second + row_bytes;
  return {call, data.lookups(), trains ? 2 * forward_bytes + row_bytes : forward_bytes};
}

/// Training's remap of all features through one map, with a slot for a fifth of the first table's
/// rows.
Workload remap(Module module, Stream& stream, const WorkloadData& data) {
  const std::shared_ptr map =
      make_collision_map(stream, {module,
                                  1 + data.tables.front().rows / 5,
                                  {.hash = {.eviction = HashEviction::lru, .ttl = 4}}});
  const auto arena = std::make_shared<Arena>(stream, data);
  const View rows = arena->per_index<Row>();
  const View owned = arena->per_index<std::uint8_t>();
  return {[=, &stream, now = std::int64_t{0}]() mutable {
            const View ids = arena->next().indices;
            map->learn(stream, ids, ++now);
            map->find(stream, ids, rows.subview(0, ids.size()), owned.subview(0, ids.size()));
          },
          data.lookups(), 17 * data.lookups()};
}

}  // namespace

std::vector<TimedOperator> timed_keyed_operators() {
  return {{"kv_forward", "", std::bind_front(key_value, false)},
          {"kv_backward", "with_forward", std::bind_front(key_value, true)},
          {"mch_remap", "", std::bind_front(remap, Module::mch)},
          {"hash_remap", "", std::bind_front(remap, Module::hash)}};
}

}  // namespace embsim
