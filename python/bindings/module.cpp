#include <chrono>

#include "core/base/interruption.h"
#include "python/bindings/bindings.h"

namespace embsim::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("embsim._errors").attr("Error");
    const nb::object hint =
        to_python(error.hint()).attr("replace")("`overwrite`", "overwrite=True");
    const nb::object value = type(to_python(error.place()), to_python(error.cause()), hint);
    PyErr_SetObject(type.ptr(), value.ptr());
  }
}

}  // namespace

nb::str to_python(const std::string& text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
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
  bind_operators(module);
  bind_postprocs(module);
  bind_modules(module);
  bind_traces(module);
  bind_cases(module);
  bind_jobs(module);
}
