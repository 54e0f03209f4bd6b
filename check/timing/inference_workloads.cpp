#include <memory>

#include "check/timing/arena.h"
#include "check/timing/workload_groups.h"
#include "core/portable/element_math.h"
#include "embsim/bucketize.h"
#include "embsim/quantize.h"

namespace embsim {
namespace {

Workload quantized_forward(int bits, Stream& stream, const WorkloadData& data) {
  const auto arena = std::make_shared<Arena>(stream, data);
  const RowFormat format{bits};
  const std::vector<double> distinct = data.distinct_rows();
  std::vector<TableView> tables;
  double row_bytes = 0;
  for (const TableSpec& table : data.tables) {
    row_bytes += distinct[tables.size()] * format.row_bytes(table.dim);
    tables.push_back(
        {arena->array<std::uint8_t>(table.rows * format.row_bytes(table.dim)), table.dim, format});
  }
  const auto args_for = [tables, map = data.feature_table_map,
                         pooling = data.tables.front().pooling](const JaggedView& batch) {
    return ForwardArgs{tables, map, batch, pooling};
  };
  const auto output = arena->make_output(
      [&](const JaggedView& batch) { return forward_output_size(args_for(batch)); });
  return {[=, &stream] {
            const Arena::Batch& batch = arena->next();
            tbe_forward(stream, args_for(batch.jagged), output.first.subview(0, batch.output_size));
          },
          data.lookups(), data.batch_bytes() + output.second + row_bytes};
}

/// All of the first table, to 8 bits. A row counts as a lookup.
Workload quantize(Stream& stream, const WorkloadData& data) {
  const auto arena = std::make_shared<Arena>(stream, data);
  const TableSpec& table = data.tables.front();
  const View bytes = arena->array<std::uint8_t>(table.rows * table.dim * size_of(table.dtype));
  const TableView rows{{bytes.data(), table.rows * table.dim, table.dtype, bytes.memory()},
                       table.dim};
  const View out = arena->array<std::uint8_t>(table.rows * RowFormat().row_bytes(table.dim));
  return {[arena, rows, out, &stream] { quantize_rows(stream, rows, {}, out); },
          static_cast<double>(table.rows), static_cast<double>(bytes.size() + out.size())};
}

/// Through arrays.
Workload prune(Stream& stream, const WorkloadData& data) {
  const auto arena = std::make_shared<Arena>(stream, data);
  std::vector<PruningMap> by_table, maps;
  for (const TableSpec& table : data.tables)
    by_table.push_back({arena->array<std::int32_t>(table.rows)});
  for (const int table : data.feature_table_map) maps.push_back(by_table[table]);
  const View out = arena->per_index<Row>();
  return {[=, &stream] {
            const Arena::Batch& batch = arena->next();
            pruned_lookup(stream, maps, batch.jagged, out.subview(0, batch.indices.size()));
          },
          data.lookups(), 16 * data.lookups()};
}

Workload bucketize(Stream& stream, const WorkloadData& data) {
  constexpr int kRanks = 8;
  const auto arena = std::make_shared<Arena>(stream, data);
  std::vector<Blocks> blocks;
  for (const int table : data.feature_table_map)
    blocks.push_back({ceil_div<std::int64_t>(data.tables[table].rows, kRanks)});
  std::int64_t most_bags = 0;
  for (const JaggedBatch& batch : data.batches) most_bags = std::max(most_bags, batch.shape.bags());
  const Bucketized room{arena->array<std::int64_t>(kRanks * most_bags + 1),
                        arena->per_index<RawId>(), arena->per_index<std::int64_t>(),
                        arena->per_index<float>()};
  return {[=, &stream] {
            const JaggedView& batch = arena->next().jagged;
            const std::int64_t n = batch.indices.size();
            block_bucketize(stream, blocks, kRanks, batch,
                            {room.offsets.subview(0, kRanks * batch.shape.bags() + 1),
                             room.indices.subview(0, n), room.unbucketize_permute.subview(0, n),
                             room.per_sample_weights.subview(0, batch.per_sample_weights.size())});
          },
          data.lookups(), 2 * data.batch_bytes() + 8 * data.lookups()};
}

}  // namespace

std::vector<TimedOperator> timed_inference_operators() {
  return {{"tbe_forward_quantized", "int8", std::bind_front(quantized_forward, 8)},
          {"tbe_forward_quantized", "int4", std::bind_front(quantized_forward, 4)},
          {"tbe_forward_quantized", "int2", std::bind_front(quantized_forward, 2)},
          {"quantize_rows", "", quantize},
          {"pruned_lookup", "", prune},
          {"block_bucketize", "", bucketize}};
}

}  // namespace embsim
