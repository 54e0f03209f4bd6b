#pragma once

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/base/fields.h"
#include "python/bindings/bindings.h"

// What passes between the languages: Python's builtins for settings, and memoryviews for arrays.
// The buffer protocol has no bf16, so uint16 stands for that.

namespace embsim::python {

/// A string's bytes, as `os.fsencode` gives them. They may be a path, so a NUL is refused.
std::string text_of(nb::handle text, const std::string& place);
/// Bytes that are not UTF-8, as a path's may be, are kept as `os.fsdecode` keeps them.
nb::str to_python(const std::string& text);

/// Takes None, flags, numbers, strings, and dicts and lists of those.
Value value_of(nb::handle given, Value::Origin origin);

/// An error about such a value, with None, True and False in place of JSON's words.
Error in_python_spelling(const Error& error);

/// A setting of any type that `Value::read` takes. An error blames `place`.
template <class T>
T setting(nb::handle given, const std::string& place) {
  try {
    return value_of(given, {place}).as<T>();
  } catch (const Error& error) {
    throw in_python_spelling(error);
  }
}

/// The setting under a key, which an error blames.
template <class T>
T get(const nb::dict& settings, const char* key) {
  return setting<T>(settings[key], key);
}

/// The elements of a memoryview without gaps.
AnyView view_of(nb::handle array);
std::vector<std::int64_t> extents_of(nb::handle array);

template <class T>
View<T> typed(AnyView view) {
  if (view.size() > 0 && view.dtype() != dtype_of<T>())
    throw std::logic_error("the package has left an array unconverted");
  return {static_cast<T*>(view.data()), view.size(), view.memory()};
}

/// None gives an empty vector.
template <class T>
std::vector<T> copy_of(nb::handle array) {
  const View<T> view = array.is_none() ? View<T>() : typed<T>(view_of(array));
  return {view.begin(), view.end()};
}

/// A memoryview of new memory, which is not yet filled.
nb::object new_array(DType dtype, const std::vector<std::int64_t>& extents);
/// A new array with a host view's elements.
nb::object to_python(ConstAnyView host, const std::vector<std::int64_t>& extents);
inline nb::object to_python(ConstAnyView host) { return to_python(host, {host.size()}); }

}  // namespace embsim::python
