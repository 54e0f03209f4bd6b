#include "runtime/tables/tbe/embedding_state.h"

#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/tbe/embedding_options.h"

namespace embsim {
namespace {

AnyView keep(Stream& stream, ConstAnyView values, Buffer<std::byte>& bytes) {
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

TableBatchedEmbedding::State::State(Stream& stream, EmbeddingOptions given,
                                    std::vector<TableSlice> own)
    : backend(stream.backend()),
      options(std::move(given)),
      slices(own.empty() ? blocks_of(options) : std::move(own)),
      owned(make_tables(stream, options, slices)),
      space(as_allocated(options.tables, owned), options.feature_table_map),
      first_rows(backend),
      ahead(backend),
      current(backend),
      next(backend),
      warnings(backend, 1) {
  std::vector<Row> firsts;
  for (const OwnedTable& table : owned) {
    firsts.push_back(slices[firsts.size()].rows.first);
    trained.push_back(table.view());
    views.push_back({table.view().weights, table.view().dim});
  }
  first_rows.assign(stream, firsts);
  for (const int table : options.feature_table_map)
    rows_of_feature.push_back(owned[table].allocated_rows());
  stream.fill(warnings.view(), 0);
  if (space.sentinel() > 0) make_cache(stream);
}

void TableBatchedEmbedding::State::make_cache(Stream& stream) {
  std::vector<CachedTable> tables;
  LinearId first_id = 0;
  for (int t = 0; t < std::ssize(owned); ++t) {
    const TableSpec& table = options.tables[t];
    first_ids.push_back(first_id);
    if (table.placement != Placement::cached) continue;
    tables.push_back({trained[t].weights.data(), first_id, table.dim, t, table.dtype});
    first_id += owned[t].allocated_rows();
  }
  const CacheOptions& wanted = options.cache;
  const std::int64_t sets =
      wanted.sets != 0 ? wanted.sets : cache_sets_for(space.sentinel(), wanted.load_factor);
  cache = std::make_unique<RowCache>(stream,
                                     CacheConfig{sets, space.sentinel(), wanted.algorithm,
                                                 wanted.prefetch_pipeline, wanted.multipass},
                                     tables, line_type(options), options.optimizer);
}

ForwardArgs TableBatchedEmbedding::State::lookup_of(const JaggedView& batch) const {
  require_features(batch.shape, std::ssize(rows_of_feature));
  return {views, options.feature_table_map, batch, options.tables.front().pooling};
}

void TableBatchedEmbedding::State::admit(Stream& stream, const JaggedView& batch,
                                         BoundsCheckMode mode, KeptBatch& kept) const {
  const AnyView indices = keep(stream, batch.indices, kept.indices);
  const AnyView offsets = keep(stream, batch.offsets, kept.offsets);
  kept.view = {batch.shape, indices, offsets,
               kept.weights.assign(stream, batch.per_sample_weights)};
  bounds_check_indices(stream,
                       {rows_of_feature, batch.shape, indices, offsets, mode, warnings.view()});
  require_batch(stream, kept.view, {indices.size()});
  if (cache) linearize_cache_indices(stream, space, kept.view, kept.ids.resize(indices.size()));
}

CachedRows TableBatchedEmbedding::State::rows_of(const KeptBatch& kept) const {
  CachedRows rows = cache ? cache->at(kept.locations.view()) : CachedRows();
  rows.first_rows = first_rows.data();
  return rows;
}

void TableBatchedEmbedding::State::require_next(const Stream& stream, const JaggedView& batch,
                                                AnyView output) const {
  require_owner(stream, backend, "module");
  require_floats(stream, output, forward_output_size(lookup_of(batch)), "output");
  if (waiting.empty() || waiting.front() == batch.indices.size()) return;
  throw Error("forward",
              fmt::format("the batch has {}, but the next prefetched one has {}",
                          pluralize(batch.indices.size(), "index", "indices"), waiting.front()),
              "pass batches in the order that they were prefetched, or call release_all");
}

void TableBatchedEmbedding::State::locate(Stream& stream, const JaggedView& batch,
                                          KeptBatch& kept) {
  admit(stream, batch, options.bounds_check_mode, kept);
  if (!waiting.empty()) {
    cache->directory().locate(stream, kept.ids.view(), kept.locations.resize(batch.indices.size()));
    waiting.erase(waiting.begin());
  } else if (cache) {
    cache->prefetch(stream, kept.ids.view(), kept.locations.resize(batch.indices.size()));
  }
}

void TableBatchedEmbedding::State::require_may_prefetch() const {
  if (waiting.empty() || options.cache.prefetch_pipeline) return;
  throw Error("prefetch", "the batch before has not been through forward",
              std::string(kNeedsPipeline) + ", or call release_all to drop it");
}

void TableBatchedEmbedding::State::reload(Stream& stream, int table, View<const Slot> rows) const {
  if (options.tables[table].placement != Placement::cached) return;
  std::vector<LinearId> ids;
  ids.reserve(rows.size());
  for (const Slot row : rows) ids.push_back(first_ids[table] + row);
  cache->reload(stream, ids);
}

}  // namespace embsim
