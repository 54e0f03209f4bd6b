#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "embsim/view.h"

namespace embsim {

/// An array on the host whose type and shape are chosen at run time, in row-major order.
class HostArray {
 public:
  HostArray() = default;
  /// All zeros.
  HostArray(DType dtype, std::vector<std::int64_t> shape);
  /// A flat copy of a host view.
  explicit HostArray(ConstAnyView values);

  DType dtype() const { return dtype_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  std::int64_t size() const { return std::ssize(bytes_) / size_of(dtype_); }

  /// The new shape must have as many elements.
  void reshape(std::vector<std::int64_t> shape) { shape_ = std::move(shape); }

  ConstAnyView view() const { return {bytes_.data(), size(), dtype_}; }
  View<std::byte> bytes() { return bytes_; }
  /// `T` must be the array's type.
  template <class T>
  View<const T> as() const {
    return {reinterpret_cast<const T*>(bytes_.data()), size()};
  }

  /// For arrays of floats. Setting rounds to the array's type.
  float number(std::int64_t i) const;
  void set_number(std::int64_t i, float value);

  /// For arrays of integers.
  std::int64_t integer(std::int64_t i) const;
  void set_integer(std::int64_t i, std::int64_t value);
  std::vector<std::int64_t> integers() const;

 private:
  DType dtype_ = DType::fp32;
  std::vector<std::int64_t> shape_{0};
  std::vector<std::byte> bytes_;
};

}  // namespace embsim
