#include "core/host_array.h"

#include <functional>
#include <numeric>

#include "core/portable/half.h"
#include "core/portable/int_array.h"

namespace embsim {

HostArray::HostArray(DType dtype, std::vector<std::int64_t> shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      bytes_(std::accumulate(shape_.begin(), shape_.end(), std::int64_t{size_of(dtype)},
                             std::multiplies<>())) {}

HostArray::HostArray(ConstAnyView values)
    : dtype_(values.dtype()),
      shape_{values.size()},
      bytes_(static_cast<const std::byte*>(values.data()),
             static_cast<const std::byte*>(values.data()) + values.bytes()) {}

float HostArray::number(std::int64_t i) const { return load_element(bytes_.data(), dtype_, i); }

void HostArray::set_number(std::int64_t i, float value) {
  store_element(bytes_.data(), dtype_, i, value);
}

std::int64_t HostArray::integer(std::int64_t i) const {
  return dtype_ == DType::uint8 ? as<std::uint8_t>()[i] : IntArray(view())[i];
}

void HostArray::set_integer(std::int64_t i, std::int64_t value) {
  if (dtype_ == DType::uint8) {
    bytes_[i] = static_cast<std::byte>(value);
  } else {
    MutableIntArray({bytes_.data(), size(), dtype_}).set(i, value);
  }
}

std::vector<std::int64_t> HostArray::integers() const {
  if (dtype_ == DType::uint8) return {as<std::uint8_t>().begin(), as<std::uint8_t>().end()};
  return visit_ints(
      view(), [](auto values) { return std::vector<std::int64_t>(values.begin(), values.end()); });
}

}  // namespace embsim
