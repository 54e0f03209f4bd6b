#pragma once

#include <cstddef>
#include <vector>

#include "embsim/backend.h"
#include "embsim/batch.h"

namespace embsim {

/// Brings a host array to where a backend can read it, copying only if the backend has memory of
/// its own and the array is not there yet. The result is valid until the next call, and while the
/// source is.
class StagedArray {
 public:
  explicit StagedArray(const Backend& backend) : bytes_(backend) {}

  ConstAnyView stage(Stream& stream, ConstAnyView host) {
    const Memory memory = stream.backend().memory();
    if (memory == Memory::host || memory == host.memory()) return host;
    bytes_.assign(stream, {static_cast<const std::byte*>(host.data()), host.bytes()});
    return {bytes_.data(), host.size(), host.dtype(), memory};
  }

  template <class T>
  View<const T> stage(Stream& stream, View<const T> host) {
    const ConstAnyView staged = stage(stream, ConstAnyView(host));
    return {static_cast<const T*>(staged.data()), staged.size(), staged.memory()};
  }

 private:
  Buffer<std::byte> bytes_;
};

/// Waits for the stream, and returns a copy of a view of the host's memory or the backend's.
template <class T>
std::vector<std::remove_const_t<T>> to_host(Stream& stream, View<T> view) {
  std::vector<std::remove_const_t<T>> values(view.size());
  stream.copy(view, View<std::remove_const_t<T>>(values));
  stream.synchronize();
  return values;
}

/// Lengthens a buffer, and keeps what it holds.
template <class T>
View<T> extend(Stream& stream, Buffer<T>& buffer, std::int64_t size) {
  Buffer<T> larger(stream.backend(), size);
  stream.copy(buffer.view(), larger.view().subview(0, buffer.size()));
  stream.synchronize();
  buffer = std::move(larger);
  return buffer.view();
}

/// Stages a batch as `StagedArray` does an array.
class StagedBatch {
 public:
  explicit StagedBatch(const Backend& backend)
      : indices_(backend), offsets_(backend), weights_(backend) {}

  JaggedView stage(Stream& stream, const JaggedView& host) {
    return {host.shape, indices_.stage(stream, host.indices), offsets_.stage(stream, host.offsets),
            weights_.stage(stream, host.per_sample_weights)};
  }

 private:
  StagedArray indices_;
  StagedArray offsets_;
  StagedArray weights_;
};

}  // namespace embsim
