#include "runtime/tables/checkpoint/reader.h"
#include "runtime/tables/checkpoint/writer.h"
#include "runtime/tables/tbe/dense_tables.h"

// Apart from the rest of the module, so that a program which saves nothing needs no HDF5.

namespace embsim {

void TableBatchedEmbedding::save(Stream& stream, CheckpointWriter& checkpoint) {
  const DenseTables& dense = *tables_;
  flush(stream);
  for (std::size_t t = 0; t < dense.trained.size(); ++t) {
    checkpoint.file().save(
        {dense.options.tables[t], dense.options.optimizer.type, step()}, dense.options.part,
        [&](checkpoint::TableWriter& writer) { writer.append_rows(stream, dense.trained[t]); });
  }
}

void TableBatchedEmbedding::load(Stream& stream, const Checkpoint& checkpoint) {
  std::vector<checkpoint::SavedTable> wanted;
  for (const TableSpec& table : tables_->options.tables)
    wanted.emplace_back(table, tables_->options.optimizer.type, 0);
  const auto readers = checkpoint.file().matching(wanted);
  require_backend(stream);
  release_all();
  tables_->load(stream, readers);
  set_step(readers.front()->table().step);
}

void DenseTables::load(Stream& stream, const std::vector<const checkpoint::TableReader*>& readers) {
  for (std::size_t t = 0; t < readers.size(); ++t)
    readers[t]->read_rows(stream, slices[t].rows, trained[t]);
  if (cache) cache->reload(stream);
  flushed_ = true;
}

}  // namespace embsim
