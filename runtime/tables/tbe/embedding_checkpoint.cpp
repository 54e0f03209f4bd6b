#include "core/ops/preconditions.h"
#include "runtime/tables/checkpoint/reader.h"
#include "runtime/tables/checkpoint/writer.h"
#include "runtime/tables/tbe/embedding_state.h"

// Apart from the rest of the module, so that a program which saves nothing needs no HDF5.

namespace embsim {

void TableBatchedEmbedding::save(Stream& stream, CheckpointWriter& checkpoint) {
  const State& s = *state_;
  flush(stream);
  for (std::size_t t = 0; t < s.trained.size(); ++t) {
    checkpoint.file().save(
        {s.options.tables[t], s.options.optimizer.type, s.step}, s.options.part,
        [&](checkpoint::TableWriter& writer) { writer.append_rows(stream, s.trained[t]); });
  }
}

void TableBatchedEmbedding::load(Stream& stream, const Checkpoint& checkpoint) {
  std::vector<checkpoint::SavedTable> wanted;
  for (const TableSpec& table : state_->options.tables)
    wanted.emplace_back(table, state_->options.optimizer.type, 0);
  const auto readers = checkpoint.file().matching(wanted);
  require_owner(stream, state_->backend, "module");
  release_all();
  state_->load(stream, readers);
}

void TableBatchedEmbedding::State::load(
    Stream& stream, const std::vector<const checkpoint::TableReader*>& readers) {
  for (std::size_t t = 0; t < readers.size(); ++t)
    readers[t]->read_rows(stream, slices[t].rows, trained[t]);
  if (cache) cache->reload(stream);
  flushed = true;
  step = readers.front()->table().step;
}

}  // namespace embsim
