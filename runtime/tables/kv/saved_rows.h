#pragma once

#include "runtime/tables/checkpoint/reader.h"
#include "runtime/tables/checkpoint/writer.h"
#include "runtime/tables/kv/keyed_rows.h"

// One part of a key-value table, to and from a checkpoint. Neither holds more than a chunk in
// memory.

namespace embsim {

void save_rows(Stream& stream, KeyedRows& rows, int table, const Part& part,
               checkpoint::TableWriter& writer);

/// The table must be empty.
void load_rows(Stream& stream, KeyedRows& rows, int table, const Part& part,
               const checkpoint::TableReader& reader);

}  // namespace embsim
