#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

#include "core/base/text.h"
#include "python/bindings/caller_stream.h"
#include "python/bindings/element_types.h"
#include "python/bindings/module.h"

// Arrays in a GPU's memory, which come and go as DLPack's capsules.

namespace embsim::python {
namespace {

const ElementType& element_type(const Array& array) {
  return *std::ranges::find(kElementTypes, array.view.dtype(), &ElementType::dtype);
}

/// Takes over the array in a capsule, which must have one of the types named in `wanted`.
Array from_capsule(nb::handle capsule, const std::string& name,
                   const std::vector<std::string>& wanted, bool is_written) {
  const auto array = std::make_shared<nb::ndarray<nb::ro>>();
  nb::ndarray<> writable;
  if (nb::try_cast(capsule, writable, /*convert=*/false)) {
    *array = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(capsule, *array, /*convert=*/false)) {
    throw Error(name, "has a __dlpack__ that gives no DLPack capsule");
  } else if (is_written) {
    throw Error(name, "cannot be updated in place", "give a writable array");
  }
  const ElementType* type = find_element_type(array->dtype());
  if (type == nullptr || std::ranges::count(wanted, type->name) == 0) {
    throw Error(name, "must be " + joined(wanted, " or "),
                "convert it, since an array on a GPU is never copied");
  }
  const auto rank = static_cast<std::int64_t>(array->ndim());
  const std::optional size = size_without_gaps(rank, array->shape_ptr(), array->stride_ptr());
  if (!size || std::bit_cast<std::intptr_t>(array->data()) % size_of(type->dtype) != 0) {
    throw Error(name, "has gaps, or is transposed or misaligned",
                "make it contiguous, since an array on a GPU is never copied");
  }
  return {array, {const_cast<void*>(array->data()), *size, type->dtype, Memory::cuda}};
}

/// Gives an object whose `__dlpack__` shares the array's first elements, in that shape.
nb::object exporter(const Array& array, const std::vector<std::size_t>& shape, int device) {
  const nb::capsule owner(new Array(array),
                          [](void* shared) noexcept { delete static_cast<Array*>(shared); });
  return nb::ndarray<nb::array_api>(array.view.data(), shape.size(), shape.data(), owner,
                                    /*strides=*/nullptr, element_type(array).in_dlpack(),
                                    nb::device::cuda::value, device)
      .cast();
}

/// Copies an array to the host, once the stream that made it has done its calls.
nb::object to_host(const Array& array, int device, std::uintptr_t stream) {
  const Array copy(array.view.dtype(), array.view.size());
  without_gil([&] {
    CallerStream& maker = CallerStream::of(device, stream);
    maker.wait();
    const auto turn = maker.begin_call();
    maker.stream().copy(array.view, copy.view);
  });
  return to_python(copy);
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  nb::class_<Array>(module, "GpuMemory")
      .def_static("from_capsule", from_capsule, nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def_prop_ro("size", [](const Array& self) { return self.view.size(); })
      .def_prop_ro("dtype", [](const Array& self) { return std::string(element_type(self).name); })
      .def("exporter", exporter)
      .def("to_host", to_host);
  module.def("order_streams", [](int device, std::uintptr_t first, std::uintptr_t second) {
    without_gil([&] {
      CallerStream::of(device, first).precede(CallerStream::of(device, second).stream());
    });
  });
  module.def("synchronize", [] { without_gil(CallerStream::synchronize_all); });
}

}  // namespace embsim::python
