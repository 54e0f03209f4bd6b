#pragma once

#include <cstdint>

#include "embsim/view.h"

namespace embsim::plain {

/// An array of int32 or int64 on the host.
struct Integers {
  std::int64_t size() const { return array.size(); }
  std::int64_t operator[](std::int64_t i) const {
    if (array.dtype() == DType::int32) return static_cast<const std::int32_t*>(array.data())[i];
    return static_cast<const std::int64_t*>(array.data())[i];
  }

  ConstAnyView array;
};

inline void set_integer(AnyView array, std::int64_t i, std::int64_t value) {
  if (array.dtype() == DType::int32) {
    static_cast<std::int32_t*>(array.data())[i] = static_cast<std::int32_t>(value);
  } else {
    static_cast<std::int64_t*>(array.data())[i] = value;
  }
}

}  // namespace embsim::plain
