#include "python/bindings/values.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <nanobind/ndarray.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "core/base/huge_pages.h"

namespace embsim::python {
namespace {

Json json_of(nb::handle given, const std::string& place) {
  PyObject* const object = given.ptr();
  if (given.is_none()) return {};
  if (PyBool_Check(object)) return object == Py_True;
  if (std::int64_t number = 0; PyLong_Check(object) && nb::try_cast(given, number)) return number;
  if (std::uint64_t number = 0; PyLong_Check(object) && nb::try_cast(given, number)) return number;
  if (PyLong_Check(object) || PyFloat_Check(object)) return static_cast<double>(nb::float_(given));
  if (PyUnicode_Check(object)) return text_of(given, place);
  if (PyDict_Check(object)) {
    Json members = Json::object();
    for (const auto [name, member] : nb::borrow<nb::dict>(given)) {
      const std::string key = text_of(name, place);
      members[key] = json_of(member, place.empty() ? key : fmt::format("{}.{}", place, key));
    }
    return members;
  }
  if (!PyList_Check(object))
    throw Error(place, fmt::format("is a {}, and not a number, a word, a path or a list",
                                   nb::inst_name(given).c_str()));
  Json items = Json::array();
  for (const nb::handle item : given) items.push_back(json_of(item, place));
  return items;
}

nb::dlpack::dtype element_type(DType dtype) {
  using enum nb::dlpack::dtype_code;
  const bool is_unsigned = dtype == DType::uint8 || dtype == DType::bf16;
  const auto code = is_unsigned ? UInt : is_float(dtype) ? Float : Int;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

}  // namespace

std::string text_of(nb::handle text, const std::string& place) {
  const auto bytes = nb::steal<nb::bytes>(PyUnicode_EncodeFSDefault(text.ptr()));
  if (!bytes.is_valid()) throw nb::python_error();
  if (bytes.size() != std::strlen(bytes.c_str()))
    throw Error(place, in_quotes({bytes.c_str(), bytes.size()}) + " has a NUL character");
  return bytes.c_str();
}

nb::str to_python(const std::string& text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

Value value_of(nb::handle given, Value::Origin origin) {
  Json json = json_of(given, origin.name);
  return {std::move(json), std::move(origin)};
}

Error in_python_spelling(const Error& error) {
  // Every other part lies between quotation marks, and is the user's own text.
  std::vector<std::string> parts = absl::StrSplit(error.cause(), '"');
  for (std::size_t p = 0; p < parts.size(); p += 2)
    absl::StrReplaceAll({{"null", "None"}, {"true", "True"}, {"false", "False"}}, &parts[p]);
  return {error.place(), joined(parts, "\""), error.hint()};
}

AnyView view_of(nb::handle array) {
  using enum DType;
  const auto host = nb::cast<nb::ndarray<nb::ro, nb::c_contig>>(array, /*convert=*/false);
  for (const DType dtype : {fp32, fp16, bf16, int32, int64, uint8}) {
    // The package has checked that an array which will be written can be.
    if (host.dtype() == element_type(dtype))
      return {const_cast<void*>(host.data()), static_cast<std::int64_t>(host.size()), dtype};
  }
  throw std::logic_error("the package has left an array unconverted");
}

std::vector<std::int64_t> extents_of(nb::handle array) {
  return nb::cast<std::vector<std::int64_t>>(array.attr("shape"));
}

nb::object new_array(DType dtype, const std::vector<std::int64_t>& extents) {
  const std::vector<std::size_t> shape(extents.begin(), extents.end());
  std::size_t bytes = size_of(dtype);
  for (const std::size_t extent : shape) bytes *= extent;
  void* data = allocate_on_huge_pages(std::max<std::size_t>(bytes, 1), 2 * kHugePageBytes);
  const nb::capsule owner(data, [](void* owned) noexcept { std::free(owned); });
  return nb::ndarray<nb::memview>(data, shape.size(), shape.data(), owner, /*strides=*/nullptr,
                                  element_type(dtype))
      .cast();
}

nb::object to_python(ConstAnyView host, const std::vector<std::int64_t>& extents) {
  nb::object array = new_array(host.dtype(), extents);
  if (host.size() > 0) std::memcpy(view_of(array).data(), host.data(), host.bytes());
  return array;
}

}  // namespace embsim::python
