#pragma once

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

/// An array for an operator to write. It starts as a pattern that is NaN as any float and an
/// unlikely integer, so that an element which the operator leaves alone is noticed.
class OutputArray {
 public:
  OutputArray(Stream& stream, DType dtype, std::int64_t size)
      : dtype_(dtype), size_(size), bytes_(stream.backend(), size * size_of(dtype)) {
    stream.fill(bytes_.view(), is_float(dtype) ? 0xff : 0xa5);
  }

  AnyView view() const { return {bytes_.data(), size_, dtype_, bytes_.view().memory()}; }
  /// Waits for the stream, and returns a copy.
  HostArray to_host(Stream& stream) const {
    HostArray array(dtype_, {size_});
    stream.copy(bytes_.view(), array.bytes());
    stream.synchronize();
    return array;
  }

 private:
  DType dtype_;
  std::int64_t size_;
  Buffer<std::byte> bytes_;
};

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

  /// An `OutputArray`, which `take_outputs` returns under `name`.
  AnyView output(const std::string& name, DType dtype, std::int64_t size) {
    return outputs_.try_emplace(name, stream_, dtype, size).first->second.view();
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
    for (auto next = outputs_.begin(); next != outputs_.end(); next = outputs_.erase(next))
      taken[next->first] = next->second.to_host(stream_);
    return taken;
  }

 private:
  Stream& stream_;
  std::vector<StagedArray> inputs_;
  std::map<std::string, OutputArray> outputs_;
};

}  // namespace embsim
