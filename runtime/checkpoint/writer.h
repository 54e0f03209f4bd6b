#pragma once

#include <deque>
#include <functional>
#include <map>

#include "core/files.h"
#include "embsim/backward.h"
#include "embsim/checkpoint.h"
#include "runtime/checkpoint/manifest.h"

namespace embsim {
namespace checkpoint {

/// Appends to one table's arrays.
class TableWriter {
 public:
  TableWriter(hdf5::File& file, std::size_t number, const SavedTable& table, int parts);

  /// From the host. Nothing may go to an array that the table lacks.
  void append(Array array, View<const std::byte> bytes);
  void append_row(Array array, std::initializer_list<std::int64_t> row);
  /// Weights and state, from the backend's memory.
  void append_rows(Stream& stream, const TrainedTable& rows);

 private:
  friend class CheckpointWriter::File;

  Entry entry_;
  std::map<Array, hdf5::MatrixWriter> arrays_;
  int parts_;
  int parts_saved_ = 0;
};

}  // namespace checkpoint

class CheckpointWriter::File {
 public:
  explicit File(const std::filesystem::path& path);

  /// `write` appends all that this part has.
  void save(const checkpoint::SavedTable& table, const Part& part,
            const std::function<void(checkpoint::TableWriter&)>& write);
  void finish();

 private:
  checkpoint::TableWriter& writer_for(const checkpoint::SavedTable& table, const Part& part);
  void require_sound() const;

  PendingFile pending_;
  hdf5::File file_;
  std::deque<checkpoint::TableWriter> tables_;
  bool failed_ = false;
};

}  // namespace embsim
