#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embsim/view.h"

// The little of HDF5 that embsim's files need: attributes of the root, and arrays of one or two
// dimensions, whose names may have groups in them. Every failure is an `Error` that names the file.

namespace embsim::hdf5 {

/// Owns an open file, dataset or other object.
class Handle {
 public:
  Handle() = default;
  explicit Handle(std::int64_t id) : id_(id) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle() { close(); }

  operator std::int64_t() const { return id_; }
  bool is_open() const { return id_ >= 0; }
  /// Closes the object, and returns whether everything was written.
  bool close();

 private:
  std::int64_t id_ = -1;
};

/// Whether the file starts with HDF5's signature.
bool has_signature(const std::filesystem::path& path);

/// Whether the path is an HDF5 file with this attribute "format", and with the array if one is
/// named.
bool has_format(const std::filesystem::path& path, std::string_view format,
                const std::string& array = {});

class File {
 public:
  static File open(const std::filesystem::path& path);
  /// Creates a file. Messages speak of `name`, the path that the file will have when complete.
  static File create(const std::string& path, std::string name);

  const std::string& name() const { return name_; }
  const Handle& handle() const { return handle_; }
  bool has_array(const std::string& array) const;
  bool has_attribute(const char* attribute) const;

  std::string text(const char* attribute) const;
  std::int64_t integer(const char* attribute) const;
  void set(const char* attribute, const std::string& text);
  void set(const char* attribute, std::int64_t integer);

  /// Closes a file that was written, once its arrays are finished.
  void finish();

  /// Returns `status`, unless it is HDF5's sign that `action` failed.
  std::int64_t require(std::int64_t status, const std::string& action) const;

 private:
  File(std::string name, bool writing);
  Handle open_attribute(const char* attribute, bool is_text) const;
  void write_attribute(const char* attribute, std::int64_t type, const void* value);

  std::string name_;
  bool writing_;
  Handle handle_;
};

/// The type and number of the elements in each row of an array.
struct RowType {
  std::int64_t bytes() const { return std::int64_t{std::max(width, 1)} * size_of(dtype); }

  DType dtype;
  int width = 0;  ///< 0 for a flat array, which has one dimension and a number for each row.
};

/// Reads any rows of one array.
class MatrixReader {
 public:
  /// Throws unless the array's rows are of this type. A flat array may have any type that fits.
  MatrixReader(const File& file, std::string name, const RowType& type);

  const std::string& name() const { return name_; }
  std::int64_t rows() const { return rows_; }
  /// Copies rows of a two-dimensional array.
  void read(std::int64_t first, std::int64_t count, void* to) const;
  /// Makes `values` the elements [first, first + count) of a flat array of int64 or float.
  template <class T>
  void read(std::int64_t first, std::int64_t count, std::vector<T>& values) const;

 private:
  const File* file_;
  std::string name_;
  Handle dataset_;
  Handle type_;  ///< The type in which HDF5 gives the numbers.
  std::int64_t rows_ = 0;
  bool is_int32_ = false;
  mutable std::vector<std::int32_t> staging_;  ///< Holds int32, which HDF5 is slow to widen.
};

/// Writes rows whose number is not known beforehand, holding up to a chunk in memory.
class MatrixWriter {
 public:
  /// `checksummed` turns on HDF5's own checksums, which are too slow for the bulk of a file.
  MatrixWriter(File& file, std::string name, const RowType& type, bool checksummed = false)
      : file_(&file), name_(std::move(name)), type_(type), checksummed_(checksummed) {}

  std::int64_t rows() const { return written_ + held_ / type_.bytes(); }
  /// Appends bytes, which need not add up to whole rows until `finish`.
  void append(View<const std::byte> bytes);
  /// Appends integers. In an array of int32, they must all fit.
  void append_integers(View<const std::int64_t> integers);
  void append_floats(View<const float> floats);
  void finish();

 private:
  template <class Stored, class T>
  void append_as(View<const T> values);
  void write();

  File* file_;
  std::string name_;
  RowType type_;
  bool checksummed_;
  Handle dataset_;
  std::int64_t written_ = 0;  ///< The rows that are in the file.
  std::vector<std::byte> chunk_;
  std::int64_t held_ = 0;  ///< The bytes of `chunk_` that are yet to be written.
};

}  // namespace embsim::hdf5
