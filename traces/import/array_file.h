#pragma once

#include <memory>
#include <vector>

#include "traces/import/byte_source.h"
#include "traces/npy.h"

namespace embsim {

/// Reads parts of a .npy array of any type of numbers, with one or two dimensions, in either order.
/// Memory follows what is there, not what the header declares.
class ArrayFile {
 public:
  explicit ArrayFile(Input input);

  const std::string& name() const { return input_.name; }
  bool is_flat() const { return header_.shape.size() == 1; }
  std::int64_t rows() const { return header_.shape.front(); }
  std::int64_t width() const { return is_flat() ? 1 : header_.shape.back(); }
  std::int64_t size() const { return header_.elements; }

  /// Elements [first, first + count) in C order. `T` is `std::int64_t`, which refuses a float that
  /// is not whole or may have lost digits; or `float`.
  template <class T>
  std::vector<T> read(std::int64_t first, std::int64_t count);
  /// Throws if anything follows the last element. A compressed file's checksum lies there.
  void require_end();

 private:
  std::string stored(std::int64_t first, std::int64_t count);
  std::string in_c_order(std::int64_t first, std::int64_t count);

  Input input_;
  std::unique_ptr<ByteSource> bytes_;
  NpyHeader header_;
  std::int64_t element_bytes_;
  std::int64_t position_ = 0;  ///< The element that `bytes_` gives next.
};

}  // namespace embsim
