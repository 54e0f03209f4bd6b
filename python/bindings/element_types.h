#pragma once

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "embsim/view.h"

// How DLPack describes an array's elements.

namespace embsim::python {

struct ElementType {
  using Code = nanobind::dlpack::dtype_code;

  nanobind::dlpack::dtype in_dlpack() const {
    return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
  }

  DType dtype;
  Code code;
  std::string_view name;  ///< The name that NumPy has for it.
};

/// The types that an array may have. Ids of uint64 wrap, as they do in a tensor.
inline constexpr auto kElementTypes =
    std::to_array<ElementType>({{DType::fp32, ElementType::Code::Float, "float32"},
                                {DType::fp16, ElementType::Code::Float, "float16"},
                                {DType::bf16, ElementType::Code::Bfloat, "bfloat16"},
                                {DType::int32, ElementType::Code::Int, "int32"},
                                {DType::int64, ElementType::Code::Int, "int64"},
                                {DType::int64, ElementType::Code::UInt, "int64"},
                                {DType::uint8, ElementType::Code::UInt, "uint8"}});

/// Gives null for a type that no array may have.
inline const ElementType* find_element_type(nanobind::dlpack::dtype dtype) {
  const auto* type = std::ranges::find(kElementTypes, dtype, &ElementType::in_dlpack);
  return type == kElementTypes.end() ? nullptr : type;
}

/// The number of an array's elements, unless it has gaps or is transposed. Null strides mean that
/// it is neither.
inline std::optional<std::int64_t> size_without_gaps(std::int64_t rank, const std::int64_t* shape,
                                                     const std::int64_t* strides) {
  std::int64_t size = 1;
  bool has_gaps = false;
  for (std::int64_t axis = rank; axis-- > 0; size *= shape[axis])
    has_gaps |= strides != nullptr && shape[axis] > 1 && strides[axis] != size;
  return has_gaps && size > 0 ? std::nullopt : std::optional(size);
}

}  // namespace embsim::python
