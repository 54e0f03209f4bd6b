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

  /// From the host. Nothing may go to an array that the table lacks.
  void append(Array array, View<const std::byte> bytes) {
    if (!bytes.empty()) append_(array, bytes);
  }
  void append_row(Array array, std::initializer_list<std::int64_t> row);
  /// Weights and state, from the backend's memory.
  void append_rows(Stream& stream, const TrainedTable& rows);

 private:
  Append append_;
};

/// Appends all that one part of a table has.
using WriteTable = std::function<void(TableWriter&)>;

}  // namespace checkpoint

/// Where modules save their tables: a file, or something that passes them on.
class CheckpointWriter::File {
 public:
  File() = default;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  virtual ~File() = default;

  virtual void save(const checkpoint::SavedTable& table, const Part& part,
                    const checkpoint::WriteTable& write) = 0;
  virtual void save(const checkpoint::Training& /*training*/) {}
  virtual void finish() {}
};

}  // namespace embsim
