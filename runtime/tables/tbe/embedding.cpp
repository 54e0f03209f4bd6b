#include "embsim/embedding.h"

#include "core/async_stream.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/raw_batch.h"
#include "runtime/tables/tbe/dense_tables.h"
#include "runtime/tables/tbe/embedding_options.h"

namespace embsim {
namespace {

/// The tables as a batch sees them: indices count from each slice's first row, and a slice without
/// rows still has the row 0 that the bounds check repairs to.
std::vector<TableSpec> as_indexed(std::vector<TableSpec> tables,
                                  const std::vector<TableSlice>& slices) {
  for (std::size_t t = 0; t < tables.size(); ++t) {
    const RowRange& rows = slices[t].rows;
    const Row padding = tables[t].padding_row().value_or(-1) - rows.first;
    tables[t].padding_idx = in_range(padding, rows.count) ? std::optional(padding) : std::nullopt;
    tables[t].rows = std::max<std::int64_t>(rows.count, 1);
  }
  return tables;
}

void require_room(const Backend& backend, const EmbeddingOptions& options,
                  const std::vector<TableSlice>& slices) {
  std::int64_t host_bytes = 0;
  for (std::size_t t = 0; t < slices.size(); ++t) {
    const TableSpec& table = options.tables[t];
    if (table.placement == Placement::device && backend.memory() == Memory::cuda) continue;
    host_bytes += slices[t].rows.count * OwnedTable::row_bytes(table, options.optimizer.type);
    if (fits_in_memory(host_bytes)) continue;
    throw Error("tables",
                fmt::format("need over {} MiB with their optimizer's state", host_bytes >> 20),
                "that is more than this machine has: choose smaller tables");
  }
}

/// Throws if a call that belongs between steps is being captured.
void refuse_capture(Stream& stream, const char* call) {
  if (capture_id_of(stream) != 0)
    throw Error(call, "cannot be captured in a graph", "call it between replays");
}

/// The tables of a `TableBatchedEmbedding`, which has nothing above them that needs the host.
struct CapturableTables final : DenseTables {
  using DenseTables::DenseTables;

  std::optional<StepState> state_to_capture(std::int64_t step) const override {
    return StepState{step, optimizer.learning_rate, is_unflushed ? 1 : 0};
  }
};

/// The part's block of each table.
std::unique_ptr<DenseTables> make_blocks(Stream& stream, const EmbeddingOptions& options) {
  std::vector<TableSlice> blocks;
  for (const TableSpec& table : options.tables)
    blocks.push_back({static_cast<int>(blocks.size()),
                      RowRange::block(table.rows, options.part.index, options.part.count)});
  auto tables = std::make_unique<CapturableTables>(stream, options, blocks);
  // A cache would count the padding among its lookups.
  tables->takes_padding = !tables->cache && tables->specs.front().pooling != Pooling::none;
  return tables;
}

DenseTables& tables_of(const TableBatchedEmbedding& module) {
  return static_cast<DenseTables&>(module.local_tables());
}

}  // namespace

DenseTables::DenseTables(Stream& stream, const EmbeddingOptions& options,
                         const std::vector<TableSlice>& slices)
    : LocalTables(stream.backend(), options, as_indexed(options.tables, slices)),
      bounds_check_mode(options.bounds_check_mode),
      space(as_indexed(specs, slices), options.feature_table_map) {
  require_room(backend, options, slices);
  std::vector<Row> firsts;
  std::vector<CachedTable> cached;
  LinearId next_id = 0;
  for (int t = 0; t < std::ssize(specs); ++t) {
    const OwnedTable& rows = owned.emplace_back(stream, specs[t], slices[t], optimizer.type,
                                                weights_seed(options, t, slices[t].number));
    firsts.push_back(rows.rows().first);
    trained.push_back(rows.view());
    views.push_back({rows.view().weights, specs[t].dim});
    first_ids.push_back(next_id);
    if (specs[t].placement != Placement::cached) continue;
    cached.push_back({rows.view().weights.data(), next_id, specs[t].dim, t, specs[t].dtype});
    next_id += rows.allocated_rows();
  }
  first_rows.assign(stream, firsts);
  table_seeds.assign(stream, options.table_seeds);
  for (const int t : options.feature_table_map)
    rows_of_feature.push_back(owned[t].allocated_rows());
  stream.fill(warnings.view(), 0);
  if (cached.empty()) return;
  const CacheOptions& wanted = options.cache;
  const CacheConfig config{
      wanted.sets != 0 ? wanted.sets : cache_sets_for(next_id, wanted.load_factor), next_id,
      wanted.algorithm, wanted.prefetch_pipeline, wanted.multipass};
  const bool are_alike =
      std::ranges::count(cached, cached[0].dtype, &CachedTable::dtype) == std::ssize(cached);
  const DType lines = wanted.precision.value_or(are_alike ? cached[0].dtype : DType::fp32);
  cache = std::make_unique<RowCache>(stream, config, cached, lines, optimizer);
}

std::shared_ptr<ModuleBatch> DenseTables::make_batch() {
  return std::make_shared<DenseBatch>(*this);
}

void DenseTables::flush_rows(Stream& stream, const char* action) {
  require_backend(stream);
  refuse_capture(stream, action);
  if (cache) cache->flush(stream);
  set_flushed(stream);
}

void DenseTables::finish_load(Stream& stream,
                              const std::vector<checkpoint::TableReader>& /*readers*/) {
  if (cache) cache->reload(stream);
  set_flushed(stream);
}

bool DenseTables::is_flushed() const {
  return !cache || (device_steps ? device_steps->read().is_unflushed == 0 : !is_unflushed);
}

void DenseTables::set_flushed(Stream& stream) {
  is_unflushed = false;
  if (device_steps) device_steps->set_flushed(stream);
}

StoredTable DenseTables::table(int index) const {
  require_table_index(index, specs);
  if (specs[index].placement == Placement::cached && !is_flushed())
    throw Error(fmt::format("table {}", index), "its newest rows are in the cache",
                "call flush first");
  return {trained[index].weights, trained[index].momentum1, trained[index].momentum2};
}

ForwardArgs DenseBatch::lookup(const JaggedView& batch) const {
  return {dense_.views, dense_.features.table_map(), batch, dense_.specs.front().pooling};
}

void DenseBatch::keep(Stream& stream, const JaggedView& batch) {
  // Under these modes nothing is repaired, and the lookup itself refuses a bad batch.
  const BoundsCheckMode mode = dense_.bounds_check_mode;
  if (is_brief && !dense_.cache && dense_.backend.memory() == Memory::host &&
      (mode == BoundsCheckMode::fatal || mode == BoundsCheckMode::none)) {
    view_ = batch;
    return;
  }
  forward_output_size(lookup(batch));
  const AnyView indices = copy_into(stream, batch.indices, indices_);
  const AnyView offsets = copy_into(stream, batch.offsets, offsets_);
  view_ = {batch.shape, indices, offsets, weights_.assign(stream, batch.per_sample_weights)};
  view_.pending_length = batch.pending_length;
  bounds_check_indices(stream, {dense_.rows_of_feature, batch.shape, indices, offsets, mode,
                                warnings_.view(), batch.is_padded()});
  require_batch(stream, view_, {indices.size()});
  if (!dense_.cache) return;
  linearize_cache_indices(stream, dense_.space, view_, linear_ids_.resize(indices.size()));
  locations_.resize(indices.size());
  located_after_ = -1;
}

void DenseBatch::prefetch(Stream& stream, const JaggedView& batch) {
  keep(stream, batch);
  is_under_way = dense_.cache != nullptr;
  if (!dense_.cache || !is_training) return;
  dense_.cache->prefetch(stream, linear_ids_.view(), locations_.view());
  located_after_ = ++dense_.prefetches;
}

void DenseBatch::take_again(Stream& stream, const JaggedView& batch) {
  if (dense_.cache && view_.indices.size() != batch.indices.size()) {
    throw Error(
        "forward",
        fmt::format("the batch has {}, but the next prefetched one has {}",
                    pluralize(batch.indices.size(), "index", "indices"), view_.indices.size()),
        "pass batches in the order that they were prefetched, or call release_all");
  }
  keep(stream, batch);
}

CachedRows DenseBatch::locate(Stream& stream) {
  const RowCache* cache = dense_.cache.get();
  // The host does not see the prefetches of replays, which may come between any two plain calls.
  const bool may_have_moved =
      std::exchange(located_after_, dense_.prefetches) != dense_.prefetches ||
      (dense_.device_steps && capture_id == 0);
  if (cache != nullptr && may_have_moved)
    cache->directory().locate(stream, linear_ids_.view(), locations_.view());
  CachedRows rows = cache != nullptr ? cache->at(locations_.view()) : CachedRows();
  rows.first_rows = dense_.first_rows.data();
  rows.table_seeds = dense_.table_seeds.data();
  return rows;
}

void DenseBatch::forward(Stream& stream, AnyView output) {
  if (dense_.bounds_check_mode == BoundsCheckMode::warning)
    stream.copy(warnings_.view(), dense_.warnings.view());
  tbe_forward(stream, lookup(view_), locate(stream), output);
  if (is_training && step == BatchStep::kOnDevice)
    dense_.device_steps->count_step(stream, device_step_.data());
}

void DenseBatch::backward(Stream& stream, ConstAnyView grad_output,
                          View<float> grad_per_sample_weights) {
  update(stream, dense_.trained, dense_.optimizer, grad_output, grad_per_sample_weights);
}

void DenseBatch::update(Stream& stream, std::span<const TrainedTable> tables,
                        const Optimizer& optimizer, ConstAnyView grad_output,
                        View<float> grad_per_sample_weights) {
  BackwardArgs args{tables,      dense_.features.table_map(),
                    view_,       dense_.specs.front().pooling,
                    grad_output, optimizer,
                    step,        grad_per_sample_weights};
  if (DeviceSteps* on_device = dense_.device_steps.get()) {
    args.scalars = on_device->prepare_update(stream, optimizer, step, device_step_.data());
    if (step == BatchStep::kOnDevice) args.step = 1;
  }
  tbe_backward(stream, args, locate(stream));
  dense_.is_unflushed = true;
}

void DenseBatch::release(Stream* /*stream*/, bool /*was_looked_up*/) {
  if (dense_.cache && is_training && dense_.cache->directory().locked_batches() > 0)
    dense_.cache->directory().release();
}

TableBatchedEmbedding::TableBatchedEmbedding(Stream& stream, EmbeddingOptions options)
    : LocalEmbedding(make_blocks(stream, with_defaults(std::move(options), {Module::dense}))) {}

void TableBatchedEmbedding::flush(Stream& stream) { local_tables().flush_rows(stream, "flush"); }

StoredTable TableBatchedEmbedding::table(int index) const { return tables_of(*this).table(index); }

void TableBatchedEmbedding::load(Stream& stream, int index, const StoredTable& values) {
  const DenseTables& dense = tables_of(*this);
  dense.require_backend(stream);
  refuse_capture(stream, "load");
  require_table_index(index, dense.specs);
  const bool cached = dense.specs[index].placement == Placement::cached;
  if (cached && !dense.is_flushed()) flush(stream);
  dense.owned[index].load(stream, values);
  if (cached) dense.cache->reload(stream);
}

int TableBatchedEmbedding::locked_batches() const {
  const auto& cache = tables_of(*this).cache;
  return cache ? cache->directory().locked_batches() : 0;
}

CacheCounters TableBatchedEmbedding::cache_counters(Stream& stream) const {
  const auto& cache = tables_of(*this).cache;
  return cache ? cache->directory().counters(stream) : CacheCounters();
}

std::vector<LinearId> TableBatchedEmbedding::cache_state(Stream& stream) const {
  const auto& cache = tables_of(*this).cache;
  return cache ? cache->owners().to_host(stream) : std::vector<LinearId>();
}

std::int64_t TableBatchedEmbedding::bounds_check_warnings(Stream& stream) const {
  return tables_of(*this).warnings.to_host(stream).front();
}

}  // namespace embsim
