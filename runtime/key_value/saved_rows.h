#pragma once

#include "core/keys/keyed_rows.h"
#include "runtime/checkpoint/reader.h"
#include "runtime/checkpoint/writer.h"

// One part of a key-value table, to and from a checkpoint. Neither holds more than a chunk in
// memory.

namespace embsim {

void save_rows(Stream& stream, KeyedRows& rows, int table, const Part& part,
               checkpoint::TableWriter& writer);

/// The table must be empty.
void load_rows(Stream& stream, KeyedRows& rows, int table, const Part& part,
               const checkpoint::TableReader& reader);

}  // namespace embsim
