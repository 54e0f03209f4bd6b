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
  /// Makes an array of zeros.
  HostArray(DType dtype, std::vector<std::int64_t> shape);
  /// Makes a flat copy of a view of host memory.
  explicit HostArray(ConstAnyView values);

  DType dtype() const { return dtype_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  std::int64_t size() const { return std::ssize(bytes_) / size_of(dtype_); }

  /// Changes the shape to another that has as many elements.
  void reshape(std::vector<std::int64_t> shape) { shape_ = std::move(shape); }

  ConstAnyView view() const { return {bytes_.data(), size(), dtype_}; }
  View<std::byte> bytes() { return bytes_; }
  /// The elements as `T`, which must be the array's type.
  template <class T>
  View<const T> as() const {
    return {reinterpret_cast<const T*>(bytes_.data()), size()};
  }

  /// Element `i` of an array of floats.
  float number(std::int64_t i) const;
  /// Sets element `i` of an array of floats, rounding to the array's type.
  void set_number(std::int64_t i, float value);

  /// Element `i` of an array of integers.
  std::int64_t integer(std::int64_t i) const;
  void set_integer(std::int64_t i, std::int64_t value);
  /// All elements of an array of integers.
  std::vector<std::int64_t> integers() const;

 private:
  DType dtype_ = DType::fp32;
  std::vector<std::int64_t> shape_{0};
  std::vector<std::byte> bytes_;
};

}  // namespace embsim
