#pragma once

#include "traces/import/converter.h"

namespace embsim {

/// An array of any of NumPy's numbers, with one or two dimensions, in a mapped file or in memory.
class NumberArray {
 public:
  /// `descr` is such as <i8. `owner` keeps `bytes` alive.
  NumberArray(std::string place, std::string descr, std::vector<std::int64_t> shape,
              bool fortran_order, std::string_view bytes, std::shared_ptr<const void> owner);

  bool is_flat() const { return shape_.size() == 1; }
  std::int64_t rows() const { return shape_.front(); }
  std::int64_t width() const { return is_flat() ? 1 : shape_.back(); }
  std::int64_t size() const { return rows() * width(); }

  /// `count` elements in C order, `stride` apart. The column has no starts yet.
  TypedColumn read(std::int64_t first, std::int64_t count, std::int64_t stride = 1) const;
  /// The same for offsets and lengths, which must be whole.
  std::vector<std::int64_t> integers(std::int64_t first, std::int64_t count) const;

  std::string name;
  bool is_mapped = false;  ///< Then the pages that have been read can be given back.

 private:
  std::string descr_;
  std::vector<std::int64_t> shape_;
  bool fortran_order_;
  std::string_view bytes_;
  std::shared_ptr<const void> owner_;
};

/// Arrays that describe the same samples.
struct ArraySet {
  /// The key is a role, such as indices; a feature's number; or else the name of a column.
  void add(const std::string& key, NumberArray array);
  /// Whether a member is of use. If the user names the columns, those may be the only arrays of
  /// ids.
  bool takes(const std::string& key, const Request& request);

  std::string name;
  std::vector<std::pair<std::string, NumberArray>> arrays{};
  std::vector<std::string> left_out{};
};

/// The one array of a .npy file, without a key; or those of an .npz file.
ArraySet map_arrays(const Input& input, const Request& request);
Source open_array_set(const ArraySet& set, const ImportOptions& options);

}  // namespace embsim
