#pragma once

#include <mutex>

#include "embsim/forward.h"
#include "python/bindings/values.h"

namespace embsim::python {

/// Of the batch among a call's arguments, which has so many offsets.
BatchShape shape_of(const nb::dict& arguments, std::int64_t offsets);

/// The arguments of `Batch` for one on the host.
nb::dict to_python(const JaggedView& host);

/// A stream that Python's threads take turns at.
struct SharedStream {
  /// `where` may have a `backend` and `threads`.
  explicit SharedStream(const nb::dict& where);

  std::unique_ptr<Stream> stream;
  std::recursive_mutex turn;  ///< A module's clock may ask that module for its step.
  bool is_working = false;
};

/// One turn at a stream, with a call's keyword arguments. Their arrays become the backend's views,
/// which are the arrays' own memory unless the backend has another.
class Call {
 public:
  Call(SharedStream& shared, nb::dict arguments);

  Stream& stream() const { return stream_; }
  const nb::dict& arguments() const { return arguments_; }

  nb::object operator[](const char* key) const { return arguments_[key]; }
  template <class T>
  T get(const char* key) const {
    return python::get<T>(arguments_, key);
  }

  /// `run` copies a writable array back. None is an empty view of the type `usual`.
  AnyView array(nb::handle given, DType usual = DType::fp32);
  template <class T>
  View<T> array(const char* key) {
    return typed<T>(array((*this)[key], dtype_of<T>()));
  }
  /// From the arguments that `_batch.jagged` makes.
  JaggedView batch();
  /// From a `_tables.Described`.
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
  AnyView on_backend(AnyView host, bool is_read, bool is_written);

  Stream& stream_;
  bool& is_working_;
  std::unique_lock<std::recursive_mutex> turn_;
  nb::dict arguments_;
  std::vector<Buffer<std::byte>> staged_;
  std::vector<std::pair<AnyView, AnyView>> copies_back_;
  nb::list outputs_;
};

/// Defines a function of a stream and of keyword arguments.
void define(nb::module_& module, const char* name, std::function<nb::object(Call&)> function);

}  // namespace embsim::python
