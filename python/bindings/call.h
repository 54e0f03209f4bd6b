#pragma once

#include <initializer_list>
#include <mutex>

#include "embsim/forward.h"
#include "python/bindings/settings.h"

namespace embsim::python {

using Types = std::initializer_list<DType>;
inline constexpr Types kFloats{DType::fp32, DType::fp16, DType::bf16};
inline constexpr Types kIntegers{DType::int64, DType::int32};

/// A NumPy array, and its elements.
struct Array {
  /// A view of an array or tensor. One that is only read may be a copy, if it has gaps or is a
  /// list.
  Array(nb::handle value, const std::string& name, Types types, bool writable = false);
  /// A new one, flat.
  Array(DType dtype, std::int64_t size);

  nb::object object;
  AnyView view;
};

template <class T>
View<T> typed(AnyView view) {
  return {static_cast<T*>(view.data()), view.size(), view.memory()};
}

/// A new array with a host view's elements.
nb::object to_python(ConstAnyView host);

/// Of a `Batch` whose features are known, and which has so many offsets.
BatchShape shape_of(nb::handle batch, std::int64_t offsets);

/// The arguments of `Batch` for one on the host.
nb::dict to_python(const JaggedView& host);

/// A stream that Python's threads take turns at.
struct SharedStream {
  SharedStream(const std::string& backend, int threads);

  std::unique_ptr<Stream> stream;
  std::recursive_mutex turn;  ///< A module's clock may ask that module for its step.
  bool is_working = false;
};

/// One turn at a stream, with Python's arrays as its backend's views. They are the arrays' own
/// memory, unless the backend has another. None is an empty view.
class Call {
 public:
  explicit Call(SharedStream& shared);

  Stream& stream() const { return stream_; }

  AnyView in(nb::handle value, const std::string& name, Types types);
  template <class T>
  View<T> in(nb::handle value, const std::string& name) {
    return typed<T>(in(value, name, {dtype_of<T>()}));
  }
  AnyView in_place(nb::handle value, const std::string& name, Types types);
  View<float> floats_in_place(nb::handle value, const std::string& name) {
    return typed<float>(in_place(value, name, {DType::fp32}));
  }
  JaggedView batch(nb::handle batch);
  /// A pair of rows and their width, or of their bytes, their width and a format.
  TableView table(nb::handle table, const std::string& name);

  /// A new array, which `run` will return.
  AnyView out(DType dtype, std::int64_t size);
  template <class T>
  View<T> out(std::int64_t size) {
    return typed<T>(out(dtype_of<T>(), size));
  }

  /// Does the work without the GIL, waits for it, and returns the new arrays.
  nb::list run(const std::function<void()>& work);

  /// A new array with a copy of the backend's memory.
  nb::object fetch(ConstAnyView view);

 private:
  AnyView hold(Array array, bool is_read, bool is_written);

  Stream& stream_;
  bool& is_working_;
  std::unique_lock<std::recursive_mutex> turn_;
  std::vector<Array> held_;
  std::vector<Buffer<std::byte>> staged_;
  std::vector<std::pair<AnyView, AnyView>> copies_back_;
  nb::list outputs_;
};

/// Defines a function of a stream and of keyword arguments.
void define(nb::module_& module, const char* name, nb::object (*function)(Call&, Settings&));

}  // namespace embsim::python
