#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embsim/view.h"

// The little of HDF5 that embsim's files need: attributes of the root, and one-dimensional arrays
// of int64 or float. Every failure is an `Error` that names the file.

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
  /// Returns whether everything was written.
  bool close();

 private:
  std::int64_t id_ = -1;
};

/// Whether the file starts with HDF5's signature.
bool has_signature(const std::filesystem::path& path);

/// Whether it is an HDF5 file whose attribute "format" is this, and which has the array, if one is
/// named.
bool has_format(const std::filesystem::path& path, std::string_view format,
                const std::string& array = {});

class File {
 public:
  static File open(const std::filesystem::path& path);
  /// Messages speak of `name`, the path that the file will have when it is complete.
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
  void write_attribute(const char* attribute, std::int64_t type, const void* value);

  std::string name_;
  bool writing_;
  Handle handle_;
};

template <class T>
class ArrayReader {
 public:
  ArrayReader(const File& file, std::string name);

  const std::string& name() const { return name_; }
  std::int64_t size() const { return size_; }
  /// Makes `values` the elements [first, first + count).
  void read(std::int64_t first, std::int64_t count, std::vector<T>& values) const;

 private:
  const File* file_;
  std::string name_;
  Handle dataset_;
  std::int64_t size_ = 0;
  bool narrow_ = false;                        ///< It is stored as int32.
  mutable std::vector<std::int32_t> staging_;  ///< HDF5 itself is slow to widen.
};

struct Storage {
  bool checksummed = false;  ///< HDF5's own checksums are too slow for the bulk of a trace.
  bool narrow = false;       ///< As int32, for integers that are all known to fit.
};

/// Writes an array whose length is not known beforehand, holding up to a chunk in memory.
template <class T>
class ArrayWriter {
 public:
  ArrayWriter(File& file, std::string name, Storage storage = {})
      : file_(&file), name_(std::move(name)), storage_(storage) {}

  std::int64_t size() const { return written_ + pending(); }
  void append(View<const T> values);
  void append(T value) { append({&value, 1}); }
  void finish();

 private:
  std::int64_t pending() const { return std::ssize(pending_) + std::ssize(narrow_pending_); }
  void write();

  File* file_;
  std::string name_;
  Storage storage_;
  Handle dataset_;
  std::int64_t written_ = 0;
  std::vector<T> pending_;
  std::vector<std::int32_t> narrow_pending_;  ///< HDF5 itself is slow to narrow.
};

}  // namespace embsim::hdf5
