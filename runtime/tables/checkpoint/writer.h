#pragma once

#include <functional>

#include "embsim/backward.h"
#include "embsim/checkpoint.h"
#include "runtime/tables/checkpoint/manifest.h"

namespace embsim {
namespace checkpoint {

/// Appends to one table's arrays.
class TableWriter {
 public:
  using Append = std::function<void(Array array, View<const std::byte> bytes)>;

  explicit TableWriter(Append append) : append_(std::move(append)) {}

  /// Appends bytes from the host. Nothing may go to an array that the table lacks.
  void append(Array array, View<const std::byte> bytes) {
    if (!bytes.empty()) append_(array, bytes);
  }
  void append_row(Array array, std::initializer_list<std::int64_t> row) {
    append(array, bytes_of(row));
  }
  /// Appends weights and state from the backend's memory.
  void append_rows(Stream& stream, const TrainedTable& rows);

 private:
  Append append_;
};

/// Appends all that one part of a table has.
using WriteTable = std::function<void(TableWriter&)>;

}  // namespace checkpoint

/// The file that modules save their tables to. Its HDF5 calls stay in writer.cpp.
class CheckpointWriter::File {
 public:
  virtual ~File() = default;

  virtual void save(const checkpoint::SavedTable& table, const Part& part,
                    const checkpoint::WriteTable& write) = 0;
  virtual void save(const checkpoint::Training& training) = 0;
  virtual void finish() = 0;
};

}  // namespace embsim
