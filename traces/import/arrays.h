#pragma once

#include "traces/import/converter.h"

namespace embsim {

/// An array of any of NumPy's numbers, with one or two dimensions, in a mapped file or in memory.
struct NumberArray {
  /// Throws unless the type and the shape are of use, and match the bytes.
  void require_numbers() const;

  bool is_flat() const { return shape.size() == 1; }
  std::int64_t rows() const { return shape.front(); }
  std::int64_t width() const { return is_flat() ? 1 : shape.back(); }
  std::int64_t size() const { return rows() * width(); }

  /// Reads `count` elements in C order, `stride` apart. The column has no starts yet.
  TypedColumn read(std::int64_t first, std::int64_t count, std::int64_t stride = 1) const;
  /// Reads offsets or lengths, which must be whole.
  std::vector<std::int64_t> integers(std::int64_t first, std::int64_t count) const;

  std::string name;
  std::string descr;  ///< NumPy's name for the type, such as <i8.
  std::vector<std::int64_t> shape;
  bool fortran_order;
  std::string_view bytes;
  std::shared_ptr<const void> owner;  ///< Keeps `bytes` alive.
  bool is_mapped = false;             ///< Pages of a mapped file are given back once they are read.
};

/// Arrays that describe the same samples.
struct ArraySet {
  /// Adds an array. `key` is a role such as indices, a feature's number, or a column's name.
  void add(const std::string& key, NumberArray array);
  /// Whether the import needs the array with this key. If not, the key is added to `left_out`.
  bool takes(const std::string& key, const Request& request);

  std::string name;
  std::vector<std::pair<std::string, NumberArray>> arrays{};
  std::vector<std::string> left_out{};
};

/// Makes a source of the arrays, whose columns are their features, labels, dense values and times.
Source open_array_set(const ArraySet& set, const ImportOptions& options);

}  // namespace embsim
