#include "python/bindings/settings.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace embsim::python {
namespace {

Json json_of(nb::handle given, const std::string& place, int depth = 0) {
  constexpr int kMaxDepth = 16;
  PyObject* const object = given.ptr();
  if (depth > kMaxDepth) refuse(given, place, "a setting");
  if (given.is_none()) return {};
  if (PyBool_Check(object)) return object == Py_True;
  if (std::int64_t number = 0; PyLong_Check(object) && nb::try_cast(given, number)) return number;
  if (std::uint64_t number = 0; PyLong_Check(object) && nb::try_cast(given, number)) return number;
  if (PyLong_Check(object) || PyFloat_Check(object)) return static_cast<double>(nb::float_(given));
  if (PyUnicode_Check(object) || PyBytes_Check(object) || nb::hasattr(given, "__fspath__"))
    return path_of(given, place).native();
  if (nb::hasattr(given, "tolist")) return json_of(given.attr("tolist")(), place, depth + 1);
  if (nb::hasattr(given, "items")) {
    Json members = Json::object();
    for (const nb::handle item : given.attr("items")()) {
      const std::string key = nb::str(nb::object(item[0])).c_str();
      members[key] =
          json_of(item[1], place.empty() ? key : fmt::format("{}.{}", place, key), depth + 1);
    }
    return members;
  }
  if (!nb::hasattr(given, "__iter__")) refuse(given, place, "a number, a word, a path or a list");
  Json items = Json::array();
  for (const nb::handle item : given) items.push_back(json_of(item, place, depth + 1));
  return items;
}

}  // namespace

Settings::Settings(nb::handle dict, std::string place) : place_(std::move(place)) {
  if (!nb::try_cast(dict, dict_)) refuse(dict, place_, "a dict");
}

void Settings::allow_keys(const std::vector<std::string_view>& allowed) const {
  for (const auto item : dict_) choose(nb::str(item.first).c_str(), allowed, place_);
}

void refuse(nb::handle value, const std::string& place, std::string_view wanted) {
  if (value.is_none()) throw Error(place, "is missing", fmt::format("give {}", wanted));
  const nb::str shown(nb::module_::import_("reprlib").attr("repr")(value));
  throw Error(place, fmt::format("{} is not {}", printable(shown.c_str()), wanted));
}

nb::list items_of(nb::handle sequence, const std::string& place) {
  const nb::object plain =
      nb::hasattr(sequence, "tolist") ? sequence.attr("tolist")() : nb::borrow(sequence);
  if (PySequence_Check(plain.ptr()) == 0 || nb::isinstance<nb::str>(plain))
    refuse(sequence, place, "a list");
  return nb::list(plain);
}

std::function<std::int64_t()> clock_of(nb::handle function, const std::string& place) {
  std::function<nb::object()> call;
  if (!nb::try_cast(function, call)) refuse(function, place, "a function");
  return [call, place] {
    const nb::gil_scoped_acquire gil;
    const nb::object now = call();
    std::int64_t whole = 0;
    double seconds = 0;
    if (PyIndex_Check(now.ptr()) != 0 && nb::try_cast(now, whole)) return whole;
    if (!nb::try_cast(now, seconds) || !(std::abs(seconds) < 0x1p63)) refuse(now, place, "a time");
    return static_cast<std::int64_t>(std::floor(seconds));
  };
}

std::filesystem::path path_of(nb::handle path, const std::string& place) {
  if (!nb::isinstance<nb::str>(path) && !nb::isinstance<nb::bytes>(path) &&
      !nb::hasattr(path, "__fspath__"))
    refuse(path, place, "a path");
  const nb::bytes bytes(nb::module_::import_("os").attr("fsencode")(path));
  if (bytes.size() != std::string_view(bytes.c_str()).size()) refuse(path, place, "a path");
  return bytes.c_str();
}

Value value_of(nb::handle given, Value::Origin origin) {
  Json json = json_of(given, origin.name);
  return {std::move(json), std::move(origin)};
}

nb::object to_python(const Value& value) {
  return nb::module_::import_("json").attr("loads")(to_python(value.spelling()));
}

nb::object to_python(TableSpec table) {
  return to_python(Value::of(without(fields_of(table), {"rows_inferred"})));
}

}  // namespace embsim::python
