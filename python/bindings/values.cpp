#include "python/bindings/values.h"

#include <nanobind/ndarray.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "core/base/huge_pages.h"
#include "python/bindings/element_types.h"

namespace embsim::python {
namespace {

/// A memoryview has no bf16, so such an array is given as its bits.
nb::dlpack::dtype element_type(DType dtype) {
  if (dtype == DType::bf16) return nb::dtype<std::uint16_t>();
  return std::ranges::find(kElementTypes, dtype, &ElementType::dtype)->in_dlpack();
}

nb::object builtins_of(const Json& json, const std::vector<Array>& arrays) {
  if (json.is_null()) return nb::none();
  if (json.is_boolean()) return nb::bool_(json.get<bool>());
  if (json.is_number_unsigned()) return nb::int_(json.get<std::uint64_t>());
  if (json.is_number_integer()) return nb::int_(json.get<std::int64_t>());
  if (json.is_number()) return nb::float_(json.get<double>());
  if (json.is_binary()) return to_python(arrays[json.get_binary().subtype()]);
  if (const auto* text = json.get_ptr<const std::string*>())
    return nb::steal(PyUnicode_DecodeUTF8(text->data(), std::ssize(*text), "surrogateescape"));
  if (json.is_object()) {
    nb::dict members;
    for (const auto& [key, member] : json.items())
      members[key.c_str()] = builtins_of(member, arrays);
    return members;
  }
  nb::list items;
  for (const Json& item : json) items.append(builtins_of(item, arrays));
  return items;
}

}  // namespace

std::string text_of(nb::handle text, const std::string& place) {
  if (!PyUnicode_Check(text.ptr())) throw Error(place, "is not text or a path");
  const auto bytes = nb::steal<nb::bytes>(PyUnicode_EncodeFSDefault(text.ptr()));
  if (!bytes.is_valid()) throw nb::python_error();
  if (bytes.size() != std::strlen(bytes.c_str()))
    throw Error(place, in_quotes({bytes.c_str(), bytes.size()}) + " has a NUL character");
  return bytes.c_str();
}

Array::Array(nb::handle memoryview) : is_writable(!nb::cast<bool>(memoryview.attr("readonly"))) {
  using enum DType;
  const auto host = nb::cast<nb::ndarray<nb::ro, nb::c_contig>>(memoryview, /*convert=*/false);
  constexpr std::array kTypes{fp32, fp16, bf16, int32, int64, uint8};
  const auto* dtype = std::ranges::find(kTypes, host.dtype(), element_type);
  if (dtype == kTypes.end()) throw std::logic_error("the package has left an array unconverted");
  view = {const_cast<void*>(host.data()), static_cast<std::int64_t>(host.size()), *dtype};
  extents.assign(host.shape_ptr(), host.shape_ptr() + host.ndim());
}

Array::Array(DType dtype, std::int64_t size)
    : owner(allocate_on_huge_pages(std::max<std::int64_t>(size * size_of(dtype), 1),
                                   2 * kHugePageBytes),
            std::free),
      view(owner.get(), size, dtype),
      extents{size} {}

Array::Array(ConstAnyView host, const std::optional<Integers>& shape)
    : Array(host.dtype(), host.size()) {
  if (host.size() > 0) std::memcpy(view.data(), host.data(), host.bytes());
  if (shape) extents = *shape;
}

nb::object to_python(const Array& array) {
  if (array.view.memory() != Memory::host) return nb::cast(array, nb::rv_policy::copy);
  const std::vector<std::size_t> shape(array.extents.begin(), array.extents.end());
  const nb::capsule owner(new Array(array),
                          [](void* shared) noexcept { delete static_cast<Array*>(shared); });
  return nb::ndarray<nb::memview>(array.view.data(), shape.size(), shape.data(), owner,
                                  /*strides=*/nullptr, element_type(array.view.dtype()))
      .cast();
}

Exchange::Exchange(const nb::dict& arguments) : arguments_(take(arguments, ""), {}) {}

Value Exchange::operator[](const char* key) const {
  return {arguments_.json().value(key, Json()), {key}};
}

const Array& Exchange::array_of(const Value& token) const {
  return arrays_[token.json().get_binary().subtype()];
}

// No setting is binary, so a token is an empty binary value whose subtype is the array's number.
Value Exchange::add(Array array) {
  arrays_.push_back(std::move(array));
  return {Json::binary({}, arrays_.size() - 1), {}};
}

nb::object Exchange::give(const Value& result) const { return builtins_of(result.json(), arrays_); }

Json Exchange::take(nb::handle given, const std::string& place) {
  PyObject* const object = given.ptr();
  if (given.is_none()) return {};
  if (PyBool_Check(object)) return object == Py_True;
  if (std::int64_t number = 0; PyLong_Check(object) && nb::try_cast(given, number)) return number;
  if (std::uint64_t number = 0; PyLong_Check(object) && nb::try_cast(given, number)) return number;
  if (PyLong_Check(object) || PyFloat_Check(object)) return static_cast<double>(nb::float_(given));
  if (PyUnicode_Check(object)) return text_of(given, place);
  if (PyMemoryView_Check(object)) return add(Array(given)).json();
  if (nb::isinstance<Array>(given)) return add(nb::cast<Array>(given)).json();
  if (PyDict_Check(object)) {
    Json members = Json::object();
    for (const auto [name, member] : nb::borrow<nb::dict>(given)) {
      const std::string key = text_of(name, place);
      members[key] = take(member, place.empty() ? key : fmt::format("{}.{}", place, key));
    }
    return members;
  }
  if (!PyList_Check(object))
    throw Error(place, fmt::format("is a {}, and not a number, a word, a path or a list",
                                   nb::inst_name(given).c_str()));
  Json items = Json::array();
  for (const nb::handle item : given) items.push_back(take(item, place));
  return items;
}

}  // namespace embsim::python
