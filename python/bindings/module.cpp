#include <absl/strings/str_replace.h>

#include <chrono>

#include "core/base/interruption.h"
#include "python/bindings/values.h"

namespace embsim::python {
namespace {

nb::handle make_error_class() {
  using namespace nb::literals;
  const auto initialize = [](nb::handle self, nb::handle place, nb::handle cause, nb::handle hint) {
    self.attr("args") = nb::make_tuple(place, cause, hint);
    self.attr("place") = place;
    self.attr("cause") = cause;
    self.attr("hint") = hint;
  };
  const auto spell = [](nb::handle self) {
    const nb::str form(nb::bool_(self.attr("hint")) ? "{}: {}\nhint: {}" : "{}: {}");
    return form.format(self.attr("place"), self.attr("cause"), self.attr("hint"));
  };
  const nb::handle type = PyErr_NewExceptionWithDoc(
      "embsim.Error", "Bad input: where it is, what is wrong with it, and what to do.",
      /*base=*/nullptr, /*dict=*/nullptr);
  type.attr("__init__") =
      nb::cpp_function(initialize, nb::is_method(), "place"_a, "cause"_a, "hint"_a = "");
  type.attr("__str__") = nb::cpp_function(spell, nb::is_method());
  return type;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const std::string hint = absl::StrReplaceAll(error.hint(), {{"`overwrite`", "overwrite=True"}});
    const nb::object value =
        error_class()(to_python(error.place()), to_python(error.cause()), to_python(hint));
    PyErr_SetObject(error_class().ptr(), value.ptr());
  }
}

}  // namespace

nb::handle error_class() {
  static const nb::handle type = make_error_class();
  return type;
}

void without_gil(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  // Taking the GIL may mean waiting for another thread, so it is done seldom.
  constexpr auto kPause = std::chrono::milliseconds(100);
  const InterruptionCheck check([next = Clock::now() + kPause, kPause]() mutable {
    if (Clock::now() < next) return;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    next = Clock::now() + kPause;
  });
  const nb::gil_scoped_release released;
  work();
}

}  // namespace embsim::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own signature.
NB_MODULE(_native, module) {
  using namespace embsim::python;
  nb::set_leak_warnings(false);  // They would blame this module for what a user's cycles hold.
  nb::register_exception_translator(translate);
  module.attr("version") = EMBSIM_VERSION;
  module.attr("Error") = error_class();
  bind_operators(module);
  bind_postprocs(module);
  bind_modules(module);
  bind_traces(module);
  bind_cases(module);
  bind_formats(module);
  bind_jobs(module);
}
