#pragma once

#include <cstdint>

#include "core/portable/element_math.h"
#include "embsim/view.h"

namespace embsim {

/// Reads int32 or int64 elements as int64. The branch always goes one way, and costs less than
/// compiling every kernel once for each type.
class IntArray {
 public:
  explicit IntArray(ConstAnyView view)
      : data_(view.data()), size_(view.size()), wide_(view.dtype() == DType::int64) {}

  bool operator==(const IntArray&) const = default;

  EMBSIM_HOST_DEVICE std::int64_t size() const { return size_; }
  EMBSIM_HOST_DEVICE bool is_wide() const { return wide_; }
  EMBSIM_HOST_DEVICE std::int64_t operator[](std::int64_t i) const {
    return wide_ ? static_cast<const std::int64_t*>(data_)[i]
                 : static_cast<const std::int32_t*>(data_)[i];
  }

 protected:
  const void* data_;
  std::int64_t size_;
  bool wide_;
};

/// An `IntArray` that can also be written.
class MutableIntArray : public IntArray {
 public:
  explicit MutableIntArray(AnyView view) : IntArray(view) {}

  EMBSIM_HOST_DEVICE void set(std::int64_t i, std::int64_t value) const {
    void* data = const_cast<void*>(data_);
    if (wide_) {
      static_cast<std::int64_t*>(data)[i] = value;
    } else {
      static_cast<std::int32_t*>(data)[i] = static_cast<std::int32_t>(value);
    }
  }
};

/// Calls `visit` with the host view as `View<const int32_t>` or `View<const int64_t>`.
template <class Visit>
auto visit_ints(ConstAnyView view, const Visit& visit) {
  return view.dtype() == DType::int64
             ? visit(View(static_cast<const std::int64_t*>(view.data()), view.size()))
             : visit(View(static_cast<const std::int32_t*>(view.data()), view.size()));
}

}  // namespace embsim
