#pragma once

#include <tuple>

#include "check/problem.h"
#include "core/staging.h"

namespace embsim {

/// A view whose type is known to be `T`.
template <class T>
View<T> view_as(const AnyView& view) {
  return {static_cast<T*>(view.data()), view.size(), view.memory()};
}

/// A host array as an argument that an operator may write.
inline AnyView writable(const HostArray& array) {
  return {const_cast<void*>(array.view().data()), array.size(), array.dtype()};
}

/// The arguments of one call of an operator, in its backend's memory.
class CallArrays {
 public:
  explicit CallArrays(Stream& stream) : stream_(stream) {}

  /// Brings a host array to where the backend can read it. The host's must outlive the call.
  ConstAnyView input(const ConstAnyView& host) {
    return inputs_.emplace_back(stream_.backend()).stage(stream_, host);
  }
  template <class T>
  View<const T> input(const std::vector<T>& host) {
    return inputs_.emplace_back(stream_.backend()).stage<T>(stream_, host);
  }
  JaggedView input(const TypedBatch& host) {
    return {host.shape, input(host.indices.view()), input(host.offsets.view()),
            input(host.per_sample_weights)};
  }

  /// An array for the operator to write, which `take_outputs` returns under `name`. The array
  /// starts as a pattern that is NaN as any float and an unlikely integer, so that an element which
  /// the operator leaves alone is noticed.
  AnyView output(const std::string& name, DType dtype, std::int64_t size) {
    Buffer<std::byte> buffer(stream_.backend(), size * size_of(dtype));
    const View bytes = buffer.view();
    stream_.fill(bytes, is_float(dtype) ? 0xff : 0xa5);
    outputs_.emplace_back(name, dtype, std::move(buffer));
    return {bytes.data(), size, dtype, bytes.memory()};
  }
  template <class T>
  View<T> output(const std::string& name, std::int64_t size) {
    return view_as<T>(output(name, dtype_of<T>(), size));
  }
  /// An output that starts as a copy of `values`, for an operator that works in place.
  AnyView in_place(const std::string& name, const HostArray& values) {
    const AnyView copy = output(name, values.dtype(), values.size());
    stream_.copy(values.view(), copy);
    return copy;
  }

  /// Waits for the stream, and brings the outputs to the host. Each is freed as soon as it has been
  /// read, since tables may fill much of the memory.
  Outputs take_outputs() {
    Outputs taken;
    for (; !outputs_.empty(); outputs_.pop_back()) {
      const auto& [name, dtype, bytes] = outputs_.back();
      taken[name] = HostArray(dtype, {bytes.size() / size_of(dtype)});
      stream_.copy(bytes.view(), taken[name].bytes());
      stream_.synchronize();
    }
    return taken;
  }

 private:
  Stream& stream_;
  std::vector<StagedArray> inputs_;
  std::vector<std::tuple<std::string, DType, Buffer<std::byte>>> outputs_;
};

}  // namespace embsim
