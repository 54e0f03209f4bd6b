#include "runtime/tables/checkpoint/local_tables.h"

#include <numeric>

namespace embsim {

checkpoint::SavedTable checkpoint::describe_table(const LocalEmbedding& module, int table) {
  const LocalTables& tables = module.local_tables();
  SavedTable saved{tables.specs[table], tables.optimizer.type, module.step()};
  tables.describe_keys(table, saved);
  return saved;
}

void checkpoint::write_table(Stream& stream, const LocalEmbedding& module, int table,
                             TableWriter& writer) {
  LocalTables& tables = module.local_tables();
  if (!tables.owned.empty()) writer.append_rows(stream, tables.owned[table].view());
  tables.write_keys(stream, table, writer);
}

void checkpoint::save_tables(Stream& stream, const LocalEmbedding& module,
                             const std::vector<int>& indices, CheckpointWriter& checkpoint) {
  LocalTables& tables = module.local_tables();
  tables.flush_rows(stream, "save");
  for (const int t : indices) {
    checkpoint.file().save(describe_table(module, t), tables.part,
                           [&](TableWriter& writer) { write_table(stream, module, t, writer); });
  }
}

void checkpoint::load_tables(Stream& stream, LocalEmbedding& module,
                             const std::vector<TableReader>& readers) {
  LocalTables& tables = module.local_tables();
  tables.require_backend(stream);
  for (int t = 0; t < std::ssize(readers); ++t) readers[t].require_like(describe_table(module, t));
  module.release_all();
  for (std::size_t t = 0; t < tables.owned.size(); ++t)
    readers[t].read_rows(stream, tables.owned[t].rows(), tables.owned[t].view());
  tables.finish_load(stream, readers);
  module.set_step(readers.front().table().step);
}

void LocalEmbedding::save(Stream& stream, CheckpointWriter& checkpoint) {
  std::vector<int> all(local_tables().specs.size());
  std::iota(all.begin(), all.end(), 0);
  checkpoint::save_tables(stream, *this, all, checkpoint);
}

void LocalEmbedding::load(Stream& stream, const Checkpoint& checkpoint) {
  std::vector<checkpoint::TableReader> readers;
  for (const TableSpec& spec : local_tables().specs) {
    const checkpoint::TableReader& reader =
        readers.emplace_back(checkpoint.file().table(spec.name));
    const checkpoint::SavedTable& first = readers.front().table();
    if (reader.table().step == first.step) continue;
    throw Error(reader.place(),
                fmt::format("was saved at step {}, but {} at step {}", reader.table().step,
                            in_quotes(first.spec.name), first.step),
                "a module has one step: load them into separate ones");
  }
  load_tables(stream, *this, readers);
}

}  // namespace embsim
