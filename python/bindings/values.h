#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "core/base/fields.h"

// What passes between the languages: Python's builtins for settings and results, and memoryviews
// for arrays on the host. The buffer protocol has no bf16, so uint16 stands for that type.

namespace embsim::python {

namespace nb = nanobind;

using Integers = std::vector<std::int64_t>;
using Path = std::filesystem::path;

/// Gives a string's bytes as `os.fsencode` does. They may be a path, so a NUL is refused.
std::string text_of(nb::handle text, const std::string& place);

/// Gives a view its element type, to which the package has already converted the array.
template <class T>
View<T> typed(AnyView view) {
  if (view.size() > 0 && view.dtype() != dtype_of<T>())
    throw std::logic_error("the package has left an array unconverted");
  return {static_cast<T*>(view.data()), view.size(), view.memory()};
}

/// An array without gaps, on the host or a GPU. Only the constructor from a memoryview needs the
/// GIL.
struct Array {
  /// Makes a flat array of memory that `keeper` keeps alive.
  Array(std::shared_ptr<void> keeper, AnyView memory)
      : owner(std::move(keeper)), view(memory), extents{memory.size()} {}
  /// Borrows the memory of a memoryview, which must outlive the array.
  explicit Array(nb::handle memoryview);
  /// Allocates a flat array, and does not fill it.
  Array(DType dtype, std::int64_t size);
  /// Copies a host view. Without a `shape`, the copy is flat.
  explicit Array(ConstAnyView host, const std::optional<Integers>& shape = {});

  std::shared_ptr<void> owner;  ///< Null if the memory is borrowed.
  AnyView view;
  Integers extents;
  bool is_writable = true;
};

/// Gives a memoryview, or on a GPU a `GpuMemory`, that shares the memory which the array owns.
nb::object to_python(const Array& array);

/// The arguments of one call from Python, and the arrays that pass either way. In a `Value`, a
/// token stands for each array. Only the constructor and `give` need the GIL.
class Exchange {
 public:
  Exchange() = default;
  /// Takes a dict of None, flags, numbers, strings, arrays, and dicts and lists of those.
  explicit Exchange(const nb::dict& arguments);

  const Value& arguments() const { return arguments_; }
  /// Gives the argument of that name, which is null if it is absent.
  Value operator[](const char* key) const;
  /// Reads a setting of any type that `Value::read` takes.
  template <class T>
  T get(const char* key) const {
    if (!arguments_.has(key)) throw Error(key, "is missing", "give a value other than None");
    return arguments_[key].as<T>();
  }

  const std::vector<Array>& arrays() const { return arrays_; }
  const Array& array_of(const Value& token) const;
  /// Copies the elements of an array argument. None gives an empty vector.
  template <class T>
  std::vector<T> copy(const char* key) const {
    const View<T> view = arguments_.has(key) ? typed<T>(array_of((*this)[key]).view) : View<T>();
    return {view.begin(), view.end()};
  }

  /// Keeps an array for the call's result, and gives its token.
  Value add(Array array);
  /// Converts a result. Bytes that are not UTF-8 are kept as `os.fsdecode` keeps them.
  nb::object give(const Value& result) const;

 private:
  Json take(nb::handle given, const std::string& place);

  std::vector<Array> arrays_;
  Value arguments_;
};

/// Converts anything that `Value::of` takes into Python's builtins.
template <class T>
nb::object to_python(const T& result) {
  return Exchange().give(Value::of(result));
}

}  // namespace embsim::python
