#pragma once

#include <map>
#include <memory>
#include <vector>

#include "core/portable/buckets.h"
#include "embsim/backward.h"
#include "embsim/checkpoint.h"
#include "runtime/tables/checkpoint/manifest.h"

namespace embsim {
namespace checkpoint {

class TableReader {
 public:
  /// Opens a table, and checks every array against its digest and against the other arrays.
  TableReader(const hdf5::File& file, std::size_t number, const Entry& entry);

  const SavedTable& table() const { return table_; }
  /// The file and the table, as the place of an error.
  std::string place() const;
  /// Throws unless the saved table could go on training in place of a module's `own`.
  void require_like(const SavedTable& own) const;
  /// A reader of some of the table's columns. Row-wise state is still that of the whole row.
  TableReader columns(int first, int count) const;
  /// The rows that a part has.
  RowRange rows_of(const Part& part) const;

  /// Reads some rows of an array, or nothing if the table lacks that array.
  template <class T>
  std::vector<T> read(Array array, const RowRange& rows) const {
    if (!types_.contains(array)) return {};
    std::vector<T> values(rows.count * types_.at(array).bytes() / sizeof(T));
    read_into(array, rows, reinterpret_cast<std::byte*>(values.data()));
    return values;
  }
  /// Cuts a range into pieces that are worth reading at once, and take little enough memory.
  std::vector<RowRange> chunks(const RowRange& rows) const;

  /// Reads the weights and state of a range of rows into the backend's memory.
  void read_rows(Stream& stream, const RowRange& range, const TrainedTable& rows) const;
  MapState read_map(const Part& part) const;

 private:
  void read_into(Array array, const RowRange& rows, std::byte* to) const;
  void require_digests(const Entry& entry) const;
  void require_sizes() const;
  void require_keys_in_order() const;
  void require_sound_map() const;
  /// Sums the first column of `counts`, which has a row for each bucket. Gives where each bucket
  /// starts in `counted`, and then the total.
  std::vector<std::int64_t> starts_from(Array counts, Array counted) const;
  [[noreturn]] void fail(Array array, const std::string& cause) const;

  std::string file_name_;
  std::size_t number_;
  SavedTable table_;
  std::map<Array, hdf5::RowType> types_;
  /// The arrays' types in the file, with all their columns.
  std::map<Array, hdf5::RowType> stored_types_;
  int first_column_ = 0;
  std::map<Array, std::shared_ptr<const hdf5::MatrixReader>> arrays_;
  /// Where each bucket starts among a key-value table's rows, or in MCH's history.
  std::vector<std::int64_t> starts_;
};

}  // namespace checkpoint

class Checkpoint::File {
 public:
  explicit File(const std::filesystem::path& path);

  const std::string& name() const { return file_.name(); }
  const std::optional<checkpoint::Training>& training() const { return training_; }
  const std::vector<checkpoint::TableReader>& tables() const { return tables_; }
  const checkpoint::TableReader& table(const std::string& name) const;

 private:
  hdf5::File file_;
  std::optional<checkpoint::Training> training_;
  std::vector<checkpoint::TableReader> tables_;
};

}  // namespace embsim
