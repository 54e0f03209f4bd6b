#pragma once

#include "runtime/tables/checkpoint/reader.h"
#include "runtime/tables/checkpoint/writer.h"
#include "runtime/tables/module_tables.h"

// The tables of a `LocalEmbedding` on their way to and from a checkpoint. This is apart from the
// modules, so that a program which saves nothing needs no HDF5.

namespace embsim::checkpoint {

/// What a checkpoint says of one of the module's tables.
SavedTable describe_table(const LocalEmbedding& module, int table);
/// Appends the module's part of one table. Its tables have been flushed.
void write_table(Stream& stream, const LocalEmbedding& module, int table, TableWriter& writer);
/// Adds the module's part of the tables with these indices to a checkpoint.
void save_tables(Stream& stream, const LocalEmbedding& module, const std::vector<int>& indices,
                 CheckpointWriter& checkpoint);
/// Replaces each of the module's tables with a reader's, and takes the first reader's step.
void load_tables(Stream& stream, LocalEmbedding& module, const std::vector<TableReader>& readers);

}  // namespace embsim::checkpoint
