#include "embsim/embedding.h"

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/tbe/dense_tables.h"
#include "runtime/tables/tbe/embedding_options.h"

namespace embsim {
namespace {

/// The tables as a batch sees them: its indices count from each slice's first row.
std::vector<TableSpec> as_indexed(const DenseTables& dense) {
  std::vector<TableSpec> tables = dense.options.tables;
  for (std::size_t t = 0; t < tables.size(); ++t) {
    const RowRange& rows = dense.slices[t].rows;
    const Row padding = tables[t].padding_row().value_or(-1) - rows.first;
    tables[t].padding_idx = in_range(padding, rows.count) ? std::optional(padding) : std::nullopt;
  }
  return tables;
}

}  // namespace

TableBatchedEmbedding::TableBatchedEmbedding(Stream& stream, EmbeddingOptions options)
    : TableBatchedEmbedding(std::make_unique<DenseTables>(
          stream, with_defaults(std::move(options), {Module::dense}))) {}
TableBatchedEmbedding::TableBatchedEmbedding(std::unique_ptr<DenseTables> tables)
    : EmbeddingModule(tables->backend, as_indexed(*tables), tables->options.feature_table_map),
      tables_(std::move(tables)) {}
TableBatchedEmbedding::TableBatchedEmbedding(TableBatchedEmbedding&&) noexcept = default;
TableBatchedEmbedding& TableBatchedEmbedding::operator=(TableBatchedEmbedding&&) noexcept = default;
TableBatchedEmbedding::~TableBatchedEmbedding() = default;

std::shared_ptr<ModuleBatch> TableBatchedEmbedding::make_batch(const Backend& backend) {
  return std::make_shared<KeptBatch>(backend);
}

void TableBatchedEmbedding::do_prefetch(Stream& stream, const JaggedView& batch, ModuleBatch& own) {
  tables_->keep(stream, batch, static_cast<KeptBatch&>(own));
  own.is_under_way = tables_->cache != nullptr;
  tables_->prefetch(stream, static_cast<KeptBatch&>(own));
}

void TableBatchedEmbedding::do_take_again(Stream& stream, const JaggedView& batch,
                                          ModuleBatch& own) {
  auto& kept = static_cast<KeptBatch&>(own);
  if (tables_->cache && kept.view.indices.size() != batch.indices.size()) {
    throw Error(
        "forward",
        fmt::format("the batch has {}, but the next prefetched one has {}",
                    pluralize(batch.indices.size(), "index", "indices"), kept.view.indices.size()),
        "pass batches in the order that they were prefetched, or call release_all");
  }
  tables_->keep(stream, batch, kept);
}

void TableBatchedEmbedding::do_forward(Stream& stream, ModuleBatch& own, AnyView output) {
  tables_->forward(stream, static_cast<KeptBatch&>(own), output);
}

void TableBatchedEmbedding::do_backward(Stream& stream, ModuleBatch& own, ConstAnyView grad_output,
                                        View<float> grad_per_sample_weights) {
  tables_->backward(stream, static_cast<KeptBatch&>(own), grad_output, grad_per_sample_weights);
}

void TableBatchedEmbedding::do_release(Stream* /*stream*/, ModuleBatch& own,
                                       bool /*was_looked_up*/) {
  tables_->release(static_cast<KeptBatch&>(own));
}

void TableBatchedEmbedding::flush(Stream& stream) {
  require_backend(stream);
  tables_->flush(stream);
}

StoredTable TableBatchedEmbedding::table(int index) const { return tables_->table(index); }

void TableBatchedEmbedding::load(Stream& stream, int index, const StoredTable& values) {
  require_backend(stream);
  require_table_index(index, tables_->options.tables);
  const bool cached = tables_->options.tables[index].placement == Placement::cached;
  if (cached && !tables_->is_flushed()) flush(stream);
  tables_->owned[index].load(stream, values);
  if (cached) tables_->cache->reload(stream);
}

void TableBatchedEmbedding::set_learning_rate(float learning_rate) {
  change_learning_rate(tables_->options.optimizer, learning_rate);
}

bool TableBatchedEmbedding::can_prefetch_ahead() const { return tables_->can_prefetch_ahead(); }

int TableBatchedEmbedding::locked_batches() const {
  return tables_->cache ? tables_->cache->directory().locked_batches() : 0;
}

CacheCounters TableBatchedEmbedding::cache_counters(Stream& stream) const {
  return tables_->cache ? tables_->cache->directory().counters(stream) : CacheCounters();
}

std::vector<LinearId> TableBatchedEmbedding::cache_state(Stream& stream) const {
  return tables_->cache ? tables_->cache->owners().to_host(stream) : std::vector<LinearId>();
}

std::int64_t TableBatchedEmbedding::bounds_check_warnings(Stream& stream) const {
  return tables_->warnings.to_host(stream).front();
}

}  // namespace embsim
