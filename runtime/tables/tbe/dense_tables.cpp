#include "runtime/tables/tbe/dense_tables.h"

#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/tbe/embedding_options.h"

namespace embsim {
namespace {

AnyView copy_into(Stream& stream, ConstAnyView values, Buffer<std::byte>& bytes) {
  const AnyView kept(bytes.resize(values.bytes()).data(), values.size(), values.dtype(),
                     stream.backend().memory());
  stream.copy(values, kept);
  return kept;
}

std::vector<TableSlice> blocks_of(const EmbeddingOptions& options) {
  std::vector<TableSlice> blocks;
  for (const TableSpec& table : options.tables)
    blocks.push_back({static_cast<int>(blocks.size()),
                      RowRange::block(table.rows, options.part.index, options.part.count)});
  return blocks;
}

std::vector<OwnedTable> make_tables(Stream& stream, const EmbeddingOptions& options,
                                    const std::vector<TableSlice>& slices) {
  std::int64_t host_bytes = 0;
  for (std::size_t t = 0; t < slices.size(); ++t) {
    const TableSpec& table = options.tables[t];
    if (table.placement == Placement::device && stream.backend().memory() == Memory::cuda) continue;
    host_bytes += slices[t].rows.count * OwnedTable::row_bytes(table, options.optimizer.type);
    if (fits_in_memory(host_bytes)) continue;
    throw Error("tables",
                fmt::format("need over {} MiB with their optimizer's state", host_bytes >> 20),
                "that is more than this machine has: choose smaller tables");
  }
  std::vector<OwnedTable> tables;
  tables.reserve(slices.size());
  for (int t = 0; t < std::ssize(slices); ++t)
    tables.emplace_back(stream, options.tables[t], slices[t], options.optimizer);
  return tables;
}

std::vector<TableSpec> as_allocated(std::vector<TableSpec> tables,
                                    const std::vector<OwnedTable>& owned) {
  for (std::size_t t = 0; t < tables.size(); ++t) tables[t].rows = owned[t].allocated_rows();
  return tables;
}

}  // namespace

DenseTables::DenseTables(Stream& stream, EmbeddingOptions given, std::vector<TableSlice> own)
    : backend(stream.backend()),
      options(std::move(given)),
      slices(own.empty() ? blocks_of(options) : std::move(own)),
      owned(make_tables(stream, options, slices)),
      warnings(backend, 1),
      space_(as_allocated(options.tables, owned), options.feature_table_map),
      first_rows_(backend) {
  std::vector<Row> firsts;
  for (const OwnedTable& table : owned) {
    firsts.push_back(slices[firsts.size()].rows.first);
    trained.push_back(table.view());
    views_.push_back({table.view().weights, table.view().dim});
  }
  first_rows_.assign(stream, firsts);
  for (const int table : options.feature_table_map)
    rows_of_feature_.push_back(owned[table].allocated_rows());
  stream.fill(warnings.view(), 0);
  if (space_.sentinel() > 0) make_cache(stream);
}

void DenseTables::make_cache(Stream& stream) {
  std::vector<CachedTable> tables;
  LinearId first_id = 0;
  for (int t = 0; t < std::ssize(owned); ++t) {
    const TableSpec& table = options.tables[t];
    first_ids_.push_back(first_id);
    if (table.placement != Placement::cached) continue;
    tables.push_back({trained[t].weights.data(), first_id, table.dim, t, table.dtype});
    first_id += owned[t].allocated_rows();
  }
  const CacheOptions& wanted = options.cache;
  const std::int64_t sets =
      wanted.sets != 0 ? wanted.sets : cache_sets_for(space_.sentinel(), wanted.load_factor);
  cache = std::make_unique<RowCache>(stream,
                                     CacheConfig{sets, space_.sentinel(), wanted.algorithm,
                                                 wanted.prefetch_pipeline, wanted.multipass},
                                     tables, line_type(options), options.optimizer);
}

void DenseTables::keep(Stream& stream, const JaggedView& batch, KeptBatch& kept) const {
  forward_output_size({views_, options.feature_table_map, batch, options.tables.front().pooling});
  const AnyView indices = copy_into(stream, batch.indices, kept.indices);
  const AnyView offsets = copy_into(stream, batch.offsets, kept.offsets);
  kept.view = {batch.shape, indices, offsets,
               kept.weights.assign(stream, batch.per_sample_weights)};
  bounds_check_indices(stream, {rows_of_feature_, batch.shape, indices, offsets,
                                options.bounds_check_mode, kept.warnings.view()});
  require_batch(stream, kept.view, {indices.size()});
  if (!cache) return;
  linearize_cache_indices(stream, space_, kept.view, kept.linear_ids.resize(indices.size()));
  kept.locations.resize(indices.size());
  kept.located_after = -1;
}

void DenseTables::prefetch(Stream& stream, KeptBatch& kept) {
  if (!cache || !kept.is_training) return;
  cache->prefetch(stream, kept.linear_ids.view(), kept.locations.view());
  kept.located_after = ++prefetches_;
}

CachedRows DenseTables::locate(Stream& stream, KeptBatch& kept) const {
  if (cache && std::exchange(kept.located_after, prefetches_) != prefetches_)
    cache->directory().locate(stream, kept.linear_ids.view(), kept.locations.view());
  CachedRows rows = cache ? cache->at(kept.locations.view()) : CachedRows();
  rows.first_rows = first_rows_.data();
  return rows;
}

void DenseTables::forward(Stream& stream, KeptBatch& kept, AnyView output) {
  if (options.bounds_check_mode == BoundsCheckMode::warning)
    stream.copy(kept.warnings.view(), warnings.view());
  tbe_forward(stream,
              {views_, options.feature_table_map, kept.view, options.tables.front().pooling},
              locate(stream, kept), output);
}

void DenseTables::backward(Stream& stream, KeptBatch& kept, ConstAnyView grad_output,
                           View<float> grad_per_sample_weights) {
  tbe_backward(stream,
               {trained, options.feature_table_map, kept.view, options.tables.front().pooling,
                grad_output, options.optimizer, kept.step, grad_per_sample_weights},
               locate(stream, kept));
  flushed_ = !cache;
}

void DenseTables::release(const KeptBatch& kept) const {
  if (cache && kept.is_training && cache->directory().locked_batches() > 0)
    cache->directory().release();
}

void DenseTables::flush(Stream& stream) {
  if (cache) cache->flush(stream);
  flushed_ = true;
}

StoredTable DenseTables::table(int index) const {
  require_table_index(index, options.tables);
  if (!flushed_ && options.tables[index].placement == Placement::cached)
    throw Error(fmt::format("table {}", index), "its newest rows are in the cache",
                "call flush first");
  return {trained[index].weights, trained[index].momentum1, trained[index].momentum2};
}

void DenseTables::reload(Stream& stream, int table, View<const Slot> rows) const {
  if (options.tables[table].placement != Placement::cached) return;
  std::vector<LinearId> ids;
  ids.reserve(rows.size());
  for (const Slot row : rows) ids.push_back(first_ids_[table] + row);
  cache->reload(stream, ids);
}

}  // namespace embsim
