#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "traces/hdf5_file.h"

// Two-dimensional arrays, stored in their own type. A name may have groups in it.

namespace embsim::hdf5 {

struct RowType {
  std::int64_t bytes() const { return std::int64_t{width} * size_of(dtype); }

  DType dtype;
  int width;
};

class MatrixReader {
 public:
  /// Throws unless its rows are of this type.
  MatrixReader(const File& file, std::string name, const RowType& type);

  std::int64_t rows() const { return rows_; }
  void read(std::int64_t first, std::int64_t count, void* to) const;

 private:
  const File* file_;
  std::string name_;
  RowType type_;
  Handle dataset_;
  std::int64_t rows_ = 0;
};

/// Writes rows whose number is not known beforehand, holding up to a chunk in memory.
class MatrixWriter {
 public:
  MatrixWriter(File& file, std::string name, const RowType& type)
      : file_(&file), name_(std::move(name)), type_(type) {}

  /// They need not be whole rows, until the end.
  void append(View<const std::byte> bytes);
  void finish();

 private:
  void write();

  File* file_;
  std::string name_;
  RowType type_;
  Handle dataset_;
  std::int64_t written_ = 0;
  std::vector<std::byte> pending_;
};

}  // namespace embsim::hdf5
